"""With this directory on PYTHONPATH, each job appends its resource usage to jobs.jsonl."""

import atexit
import json
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

startup_seconds = None


def record_stage_start(event, arguments):
    """Record the CPU time at which a job opens the plan, which it does just before its stage."""
    global startup_seconds
    is_first_connect = event == "sqlite3.connect" and startup_seconds is None
    if is_first_connect and "workflow/scripts/" in sys.argv[0]:
        with suppress(ImportError):
            import pandas  # noqa: F401 (pyarrow would import it in the stage, but it is start-up)
        startup_seconds = time.process_time()


def write_usage():
    if startup_seconds is None:
        return
    from dyadcast.pipeline.plan_file import read_job

    results_directory, rule, _, *job_name = sys.argv[1:]
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    total_seconds = time.process_time() + children.ru_utime + children.ru_stime
    status = Path("/proc/self/status").read_text()  # getrusage would include the parent's peak
    peak_kilobytes = int(status.partition("VmHWM:")[2].split()[0])
    request = read_job(Path(results_directory), f"{rule}/{''.join(job_name)}").resources
    usage = {
        "rule": rule,
        "startup_seconds": startup_seconds,
        "stage_seconds": total_seconds - startup_seconds,
        "peak_megabytes": peak_kilobytes / 1024,
        "mem_mb": request.megabytes,
        "runtime": request.minutes,
    }
    with Path("jobs.jsonl").open("a") as file:
        print(json.dumps(usage), file=file)


sys.addaudithook(record_stage_start)
atexit.register(write_usage)
