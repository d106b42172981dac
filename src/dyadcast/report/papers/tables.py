"""The papers' tables for this run's scores. On UDIVA they also hold the published values."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import yaml

from dyadcast.evaluate.challenge.scores import CHALLENGE_PARTS
from dyadcast.evaluate.metrics import STEP_METRICS
from dyadcast.evaluate.results import ExperimentResults
from dyadcast.report.latex import escape_latex

type Row = dict[str, str]
type TableSpec = dict[str, Any]  # an entry of published.yaml

_ACRONYMS = {"mpjpe", "st", "mt", "lt", "fde"}


@cache
def load_published_tables() -> dict[str, TableSpec]:
    """Return each table's caption, columns and published rows, by its name."""
    return yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes())


@dataclass
class PaperTable:
    """A table with formatted cells. A column `X_published` follows each column `X` on UDIVA."""

    name: str
    caption: str
    rows: list[Row]


@dataclass
class PaperTableBuilder:
    """Fills the tables of published.yaml with a run's results."""

    thesis: dict[str, ExperimentResults]  # by experiment, on the thesis's segment list
    supplement: dict[str, ExperimentResults]  # on the segment list of the 2022 supplement
    challenge: list[Row]  # of the challenge's scores
    labels: list[Row]  # of tables/labels.csv
    skipped: dict[str, str]  # the reason, by experiment
    on_udiva: bool

    def build_tables(self) -> Iterator[PaperTable]:
        """Yield the thesis's Tables I to VI, and then the supplement's tables."""
        specs = load_published_tables()
        spec = specs["table_1"]
        yield PaperTable("table_1", spec["caption"], list(self._build_label_rows(spec)))
        for name in ("table_2", "table_3", "table_4", "table_5"):
            spec, rows = specs[name], []
            for labels, experiment, part, published in spec["rows"]:
                cells = self._format_scores(self.thesis, experiment, part, published, spec)
                rows.append(dict(zip(spec["labels"], labels, strict=True)) | cells)
            yield PaperTable(name, spec["caption"], rows)
        spec = specs["table_6"]
        yield PaperTable("table_6", spec["caption"], list(self._build_challenge_rows(spec)))
        spec = specs["supplement"]
        for index, part in enumerate(spec["parts"]):
            rows = []
            for label, experiment, *published_by_part in spec["rows"]:
                published = published_by_part[index]
                cells = self._format_scores(self.supplement, experiment, part, published, spec)
                rows.append({"model": label} | cells)
            caption = spec["caption"].format(number=index + 1, part=part)
            yield PaperTable(f"supplement_{index + 1}", caption, rows)

    def _build_label_rows(self, spec: TableSpec) -> Iterator[Row]:
        published = {(split, part): values for split, part, values in spec["rows"]}
        measured = {(row["split"], row["part"]): row for row in self.labels}
        for key in published if self.on_udiva or not measured else measured:
            cells = self._format_cells(
                spec["columns"], measured.get(key, {}), published.get(key, []), decimals=1
            )
            note = "" if key in measured else "no track has labels"
            yield {"split": key[0], "part": key[1], **cells, "note": note}

    def _build_challenge_rows(self, spec: TableSpec) -> Iterator[Row]:
        for label, experiment, published_frames, published in spec["rows"]:
            scores, frames_by_part = {}, {}
            # The frozen rows come last, and replace the others if a val split chose their frames.
            for row in self.challenge:
                if row["experiment"] == experiment:
                    scores[f"{row['split']}_{row['part']}"] = float(row["score"])
                    frames_by_part[row["part"]] = row["frames"]
            frames = ""
            if published_frames and scores:
                frames = "-".join(frames_by_part.get(part, "0") for part in CHALLENGE_PARTS)
            yield {
                "model": label,
                **self._format_cells(
                    ["frames"], {"frames": frames}, [published_frames], decimals=0
                ),
                **self._format_cells(spec["columns"], scores, published, decimals=4),
                "note": self._get_note(experiment, "" if scores else "not run"),
            }

    def _format_scores(
        self,
        results_by_experiment: dict[str, ExperimentResults],
        experiment: str,
        part: str,
        published: Sequence[Any],
        spec: TableSpec,
    ) -> Row:
        # Every experiment stores the motion of the truth, which has only the step metrics.
        is_truth = experiment == "ground_truth"
        results = results_by_experiment.get("zero_velocity" if is_truth else experiment)
        scores, note = {}, "not run"
        if results:
            for metric in spec["columns"]:
                if metric in STEP_METRICS or not is_truth:
                    scores[metric] = results.compute_score(part, metric, use_truth=is_truth)
            if math.isnan(scores.get(spec["columns"][-1], math.nan)):
                note = "nothing to score"
            else:
                note = (
                    "biased: scored on its validation data" if results.has_guided_training else ""
                )
        cells = self._format_cells(spec["columns"], scores, published, decimals=2)
        return cells | {"note": self._get_note(experiment, note)}

    def _format_cells(
        self, columns: list[str], values: Mapping[str, Any], published: Sequence[Any], decimals: int
    ) -> Row:
        cells = {}
        for column, published_value in zip_longest(columns, published):
            cells[column] = _format_value(values.get(column), decimals)
            if self.on_udiva:
                cells[f"{column}_published"] = _format_value(published_value, decimals)
        return cells

    def _get_note(self, experiment: str, default: str) -> str:
        return f"skipped: {self.skipped[experiment]}" if experiment in self.skipped else default


def _format_value(value: float | str | None, decimals: int) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.{decimals}f}"
    return value or ""


def format_heading(column: str) -> str:
    """Return a column's name as the papers print it, such as "Delta ST" for `step_st`."""
    words = column.removesuffix("_2022").replace("step", "delta").split("_")
    text = " ".join(word.upper() if word in _ACRONYMS else word for word in words)
    return text[0].upper() + text[1:]


def merge_published_columns(rows: list[Row]) -> list[Row]:
    """Return `rows` with cells as "value (published)", and without an empty note column."""
    columns = [column for column in rows[0] if not column.endswith("_published")]
    if not any(row["note"] for row in rows):
        columns.remove("note")

    def merge_cell(row: Row, column: str) -> str:
        published = row.get(f"{column}_published")
        return f"{row[column]} ({published})".strip() if published else row[column]

    return [{column: merge_cell(row, column) for column in columns} for row in rows]


def format_latex(table: PaperTable) -> str:
    """Return a LaTeX `table` environment, which needs the package booktabs."""
    rows = merge_published_columns(table.rows)
    caption = table.caption
    if any(column.endswith("_published") for column in table.rows[0]):
        caption += " Published values are in brackets."
    lines = [
        r"\begin{table}",
        r"  \centering",
        r"  \caption{" + escape_latex(caption) + "}",
        r"  \begin{tabular}{" + "l" * len(rows[0]) + "}",
        r"    \toprule",
        _format_latex_row(map(format_heading, rows[0])),
        r"    \midrule",
        *(_format_latex_row(row.values()) for row in rows),
        r"    \bottomrule",
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_row(cells: Iterable[str]) -> str:
    return "    " + " & ".join(map(escape_latex, cells)) + r" \\"
