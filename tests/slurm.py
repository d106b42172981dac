"""`dyadcast run` through the two-node Slurm of cluster/with_slurm."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT

_PROGRAMS = "slurmctld", "slurmd", "sbatch", "munged", "ip", "ss", "setpriv", "unshare"
_UNSHARE = "unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"
_OPTIONS = "--profile", "profiles/slurm"
_OPTIONS += "--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"
_SCRIPT = '({background}) & "$@"; status=$?; scontrol --oneliner show job >jobs.txt; exit $status'


def is_slurm_available():
    path = f"{os.environ['PATH']}:/usr/sbin"
    is_installed = all(shutil.which(program, path=path) for program in _PROGRAMS)
    return is_installed and not subprocess.run(_UNSHARE, check=False).returncode


def make_wait_command(pattern):
    """Return a shell command that waits until a file matches `pattern`."""
    return f"until compgen -G {shlex.quote(pattern)} >/dev/null; do sleep 0.05; done"


class SlurmRun:
    """A run in the background, so that other tests use the time that it spends waiting.

    `background` is a shell command that starts with the run, and can reach the cluster.
    """

    def __init__(self, directory, *arguments, background=":"):
        self.directory, self._process = directory, None
        if is_slurm_available():
            script = _SCRIPT.format(background=background)
            command = [ROOT / "tests/cluster/with_slurm", "bash", "-c", script, "bash"]
            command += ["timeout", "--kill-after=20", "1200", sys.executable, "-m", "dyadcast"]
            path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
            with (directory / "output.txt").open("w") as output:
                self._process = subprocess.Popen(
                    [*command, "run", *arguments, *_OPTIONS],
                    cwd=directory,
                    env=os.environ | {"PYTHONPATH": path},
                    stdout=output,
                    stderr=output,
                )

    def wait_for_result(self):
        """Return the exit status, the output, and the fields of each Slurm job."""
        if not self._process:
            pytest.skip(f"needs root, and the programs {', '.join(_PROGRAMS)}")
        status, output = self._process.wait(), (self.directory / "output.txt").read_text()
        assert (self.directory / "jobs.txt").exists(), output
        lines = (self.directory / "jobs.txt").read_text().splitlines()
        return status, output, [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.wait()
