"""Snakemake's `--logger dyadcast`: progress, time left and the jobs' warnings.

Snakemake imports every installed plugin at each start, so this loads the display only for a run.
"""

import logging
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.settings import LogHandlerSettingsBase

if TYPE_CHECKING:
    from dyadcast.pipeline.display import Display

_START_MESSAGES = ("Assuming unrestricted shared", "Config file config/config.yaml is extended")


@dataclass
class LogHandlerSettings(LogHandlerSettingsBase):
    only: bool = field(
        default=False, metadata={"help": "Show dyadcast's progress in place of Snakemake's log."}
    )


class LogHandler(LogHandlerBase):
    """Forwards job events to the progress display, and can replace Snakemake's console log."""

    writes_to_file = has_formatter = needs_rulegraph = False
    has_filter = True  # --quiet must not hide the end of a job

    def __post_init__(self) -> None:
        from dyadcast.pipeline.preflight import check_source_cache, exit_on_error

        with exit_on_error():  # no other code of dyadcast runs before Snakemake needs that cache
            check_source_cache()
        self._display: Display | None = None
        self._has_started = False
        self._has_failed_job = False
        self._errors: list[str] = []

    @property
    def writes_to_stream(self) -> bool:
        is_only = isinstance(self.settings, LogHandlerSettings) and self.settings.only
        return is_only and not (self.common_settings.dryrun or self.common_settings.verbose)

    def emit(self, record: logging.LogRecord) -> None:
        values = vars(record)
        event, message = values.get("event"), record.getMessage()
        self._has_started |= event == LogEvent.WORKFLOW_STARTED
        if job_seconds := values.get("dyadcast_job_seconds"):
            from dyadcast.pipeline.display import Display

            self._display = Display(job_seconds, is_live=self.writes_to_stream)
        elif self._display:
            self._update_display(self._display, values)
        if not self.writes_to_stream:
            return
        if not self._has_started:  # a listing such as --lint prints as usual
            if not message.startswith(_START_MESSAGES):
                print(self.format(record), file=sys.stderr)
        elif record.levelno >= logging.ERROR:
            self._collect_error(message, values)

    def close(self) -> None:
        if self._display:
            self._display.close()
        if self._errors:
            print(f"Error: {self._errors[0]}", file=sys.stderr)
        self._display, self._errors = None, []
        super().close()

    def _update_display(self, display: Display, values: dict[str, Any]) -> None:
        match values.get("event"):
            case LogEvent.JOB_INFO if values["log"]:
                name = " ".join([values["rule_name"], *values["wildcards"].values()])
                display.start_job(values["jobid"], values["log"][0], name)
            case LogEvent.JOB_FINISHED:
                display.end_job(values["job_id"], has_failed=False)
            case LogEvent.JOB_ERROR:
                display.end_job(values["jobid"], has_failed=True)

    def _collect_error(self, message: str, values: dict[str, Any]) -> None:
        """Keep the errors that only Snakemake knows. The run reports those of started jobs."""
        if values.get("event") == LogEvent.JOB_ERROR:
            if not self._has_failed_job:
                self._has_failed_job, self._errors = True, []
            logs = [Path(log) for log in values["log"][:1]]
            if values["rule_msg"] and not any(log.exists() and log.stat().st_size for log in logs):
                self._errors.append(f"{values['rule_name']}: {values['rule_msg'].splitlines()[0]}")
        elif not self._has_failed_job:
            self._errors.append(message)
