"""Feed corrupted files to each parser, and report any outcome but success or a DyadcastError.

Failures are other exceptions, hangs, crashes and excessive memory use. Each case mutates one sample
file, and is determined by the seed and its index. The first case of each kind of failure is kept.
This needs Linux, and is too slow for CI.
"""

import argparse
import logging
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from multiprocessing import get_context
from pathlib import Path

from memory_cap import cap_memory

from dyadcast import DyadcastError
from fuzz.mutations import mutate_file
from fuzz.parsers import PARSERS

CASE_CPU_SECONDS = 5
CASE_MEGABYTES = 2000
FORK_CONTEXT = get_context("fork")


def main():
    arguments = parse_arguments()
    logging.disable()
    warnings.simplefilter("ignore")
    has_failures = False
    print_row("parser", "cases", "accepted", "rejected", "failures")
    for name in arguments.parsers or PARSERS:
        with tempfile.TemporaryDirectory() as directory:
            campaign = Campaign(name, Path(directory), arguments.seed, arguments.keep)
            failures = campaign.run_cases(arguments.seconds)
        case_count, rejected_count = campaign.case_index.value, campaign.rejected_count.value
        accepted_count = case_count - rejected_count - failures.total()
        print_row(name, case_count, accepted_count, rejected_count, failures.total())
        for description, count in failures.items():
            print(f"    {count} x {description}", flush=True)
            has_failures = True
    sys.exit(has_failures)


def parse_arguments():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("parsers", nargs="*", metavar="PARSER", choices=PARSERS, help="%(choices)s")
    parser.add_argument("--seconds", type=float, default=20, help="CPU time for each parser")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--keep", type=Path, default=Path("results/fuzz"), metavar="DIR", help="for failing cases"
    )
    return parser.parse_args()


def print_row(name, *counts):
    print(f"{name:16}", *(f"{count:>8}" for count in counts), flush=True)


class Campaign:
    """Runs one parser's cases in a child process, and starts a new child after each failure."""

    def __init__(self, name, directory, seed, output_directory):
        self.name = name
        self.seed = seed
        self.output_directory = output_directory
        self.sample_directory = directory / "samples"
        self.case_directory = directory / "case"
        self.sample_directory.mkdir()
        self.parse_file = PARSERS[name](self.sample_directory)
        self.sample_paths = sorted(filter(Path.is_file, self.sample_directory.rglob("*")))
        for path in self.sample_paths:
            self.parse_file(path)  # validates the sample, and runs lazy imports before the fork
        # Shared with the child processes.
        self.case_index = FORK_CONTEXT.RawValue("q")
        self.rejected_count = FORK_CONTEXT.RawValue("q")

    def run_cases(self, cpu_seconds):
        """Return the number of failures by description."""
        failures = Counter()
        descriptions = {}
        deadline = get_child_cpu_seconds() + cpu_seconds
        while (remaining_seconds := deadline - get_child_cpu_seconds()) > 0:
            receiver, sender = FORK_CONTEXT.Pipe(duplex=False)
            child = FORK_CONTEXT.Process(target=self.run_child, args=(remaining_seconds, sender))
            child.start()
            child.join()
            if not child.exitcode:
                continue
            kind, detail = receiver.recv() if receiver.poll() else (describe_exit(child), "")
            if kind not in descriptions:
                path = self.output_directory / f"{self.name}-{self.seed}-{self.case_index.value}"
                shutil.copytree(self.case_directory, path, dirs_exist_ok=True)
                descriptions[kind] = f"{kind} {detail} ({path})"
            failures[descriptions[kind]] += 1
            self.case_index.value += 1
        return failures

    def run_child(self, cpu_seconds, sender):
        cap_memory(CASE_MEGABYTES)
        while time.process_time() < cpu_seconds:
            path = self.create_case()
            # These signals have no handler, so they also end a call that never returns to Python.
            signal.setitimer(signal.ITIMER_PROF, CASE_CPU_SECONDS)
            signal.alarm(20 * CASE_CPU_SECONDS)
            try:
                self.rejected_count.value += self.is_rejected(path)
            except Exception as error:
                sender.send((describe_exception(error), repr(str(error)[:200])))
                os._exit(1)
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.case_index.value += 1

    def create_case(self):
        """Copy the samples into the case's directory, mutate one, and return its path."""
        rng = random.Random(f"{self.name} {self.seed} {self.case_index.value}")
        shutil.rmtree(self.case_directory, ignore_errors=True)
        shutil.copytree(self.sample_directory, self.case_directory, copy_function=os.link)
        sample_path = rng.choice(self.sample_paths)
        path = self.case_directory / sample_path.relative_to(self.sample_directory)
        path.unlink()  # a hard link to the sample
        path.write_bytes(mutate_file(rng, path.suffix, sample_path.read_bytes()))
        return path

    def is_rejected(self, path):
        """Parse the file, and return whether that raised a DyadcastError. A failure raises."""
        has_error = False
        try:
            self.parse_file(path)
        except DyadcastError as error:
            if str(self.case_directory) not in str(error) and self.name != "config":
                raise AssertionError(f"the error names no file: {error}") from None
            has_error = True
        # A library may allocate up to the cap, and then report the failure as a damaged file.
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        if peak_megabytes > 0.75 * CASE_MEGABYTES:
            raise MemoryError(f"{peak_megabytes:.0f} MB")
        return has_error


def describe_exception(error):
    """Return the exception's type, and the innermost line of dyadcast in its traceback."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if "dyadcast" in frame.filename:
            return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    return type(error).__name__


def describe_exit(process):
    if process.exitcode > 0:
        return f"crash with status {process.exitcode}"
    signal_name = signal.Signals(-process.exitcode).name
    outcome = "hang" if signal_name in {"SIGPROF", "SIGALRM"} else "crash"
    return f"{outcome} with {signal_name}"


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


main()
