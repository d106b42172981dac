"""Runs of the workflow that must succeed, and parsers of their output."""

import re

from support import run_dyadcast


def run_workflow(directory, *arguments, module="forking"):
    """Run `dyadcast run` in `directory`, assert that it succeeds, and return its output."""
    result = run_dyadcast("run", *arguments, cwd=directory, module=module)
    assert result.returncode == 0, result.stdout
    return result.stdout


def list_planned_rules(output):
    """Return the rule of each job in the output of a dry run."""
    return re.findall(r"^(?:local)?rule (\w+):", output, re.MULTILINE)


def list_errors(result):
    """Assert that a command has failed without a traceback, and return its error lines."""
    assert result.returncode, result.stdout
    assert "Traceback" not in result.stdout, result.stdout
    return [line for line in result.stdout.splitlines() if line.startswith("Error: ")]
