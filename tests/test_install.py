"""The Makefile's installation steps with a mock uv, and the Python version check."""

import shutil
import subprocess
import sys
import tomllib

import pytest
from support import ROOT

pytestmark = pytest.mark.slow

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
SYSTEM_TOOLS = "cat cp dirname grep make mkdir rm sed tail touch"

# Logs its arguments to $UV_LOG. With $NO_INTERPRETER set, it neither finds nor downloads Python.
MOCK_UV = f"""#!/bin/sh
echo "$*" >> "$UV_LOG"
case $1 in
--version)
    echo "uv 0.14.1" ;;
python)
    if [ -n "$NO_INTERPRETER" ]; then echo "error: network unreachable" >&2; exit 2; fi
    echo "{sys.executable}" ;;
venv)
    for directory; do :; done
    "{sys.executable}" -m venv --without-pip "$directory" ;;
esac
"""

# Like a pyenv shim without the version in .python-version, it fails inside the checkout.
MOCK_PYTHON = """#!/bin/sh
if [ -e .python-version ]; then exit 127; fi
while [ $# -gt 0 ]; do
    if [ "$1" = --target ]; then mkdir -p "$2/bin" && cp "$UV_SOURCE" "$2/bin/uv"; fi
    shift
done
"""


def write_executable(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    path.chmod(0o755)


class Checkout:
    """The installation files at a path with a space, and a PATH with only SYSTEM_TOOLS and uv."""

    def __init__(self, directory):
        self.root = directory / "my checkout"
        self.bin_directory = directory / "bin"
        self.log_path = directory / "uv.log"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        for name in "Makefile", ".python-version", "pyproject.toml", "constraints.txt":
            shutil.copy(ROOT / name, self.root)
        write_executable(self.bin_directory / "uv", MOCK_UV)
        for name in SYSTEM_TOOLS.split():
            (self.bin_directory / name).symlink_to(shutil.which(name))

    def run_install(self, **variables):
        self.log_path.write_text("")
        variables |= {"PATH": str(self.bin_directory), "UV_LOG": self.log_path}
        return subprocess.run(
            ["make", "install"], cwd=self.root, env=variables, capture_output=True, text=True
        )

    def count_uv_calls(self, subcommand):
        return sum(line.startswith(subcommand) for line in self.log_path.read_text().splitlines())


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.fixture
def installed_checkout(checkout):
    result = checkout.run_install()
    assert result.returncode == 0, result.stderr
    return checkout


def downgrade_interpreter(checkout):
    interpreter = checkout.root / ".venv/bin/python"
    interpreter.unlink()
    write_executable(interpreter, "#!/bin/sh\necho Python 3.11.7\n")


def delete_interpreter(checkout):
    (checkout.root / ".venv/bin/python").unlink()


def copy_checkout(checkout):
    checkout.root = shutil.copytree(checkout.root, checkout.root.with_name("copy"), symlinks=True)


def test_second_install_does_not_call_uv(installed_checkout):
    assert installed_checkout.count_uv_calls("pip install") == 1
    assert installed_checkout.run_install().returncode == 0
    assert installed_checkout.log_path.read_text() == ""


def test_valid_venv_without_stamp_is_reused(installed_checkout):
    (installed_checkout.root / ".venv/.installed").unlink()
    assert installed_checkout.run_install().returncode == 0
    assert installed_checkout.count_uv_calls("venv") == 0
    assert installed_checkout.count_uv_calls("pip install") == 1


@pytest.mark.parametrize("invalidate", [downgrade_interpreter, delete_interpreter, copy_checkout])
def test_invalid_venv_is_replaced(installed_checkout, invalidate):
    invalidate(installed_checkout)
    stale_file = installed_checkout.root / ".venv/stale"
    stale_file.touch()
    assert installed_checkout.run_install().returncode == 0
    assert not stale_file.exists()
    assert installed_checkout.count_uv_calls("pip install") == 1


def test_missing_interpreter_gives_one_error_and_keeps_venv(installed_checkout):
    downgrade_interpreter(installed_checkout)
    result = installed_checkout.run_install(NO_INTERPRETER="1")
    assert result.returncode != 0
    assert result.stderr.startswith(f"Error: Python {PYTHON_VERSION} is required")
    assert result.stderr.count("network unreachable") == 1
    assert (installed_checkout.root / ".venv/.installed").exists()


@pytest.mark.parametrize("has_old_uv", [False, True])
def test_missing_or_old_uv_is_installed_into_checkout(checkout, tmp_path, has_old_uv):
    uv_source = (checkout.bin_directory / "uv").move_into(tmp_path)
    if has_old_uv:
        write_executable(checkout.bin_directory / "uv", "#!/bin/sh\necho uv 0.8.0\n")
    write_executable(checkout.bin_directory / "python3", MOCK_PYTHON)
    result = checkout.run_install(UV_SOURCE=uv_source)
    assert result.returncode == 0, result.stderr
    assert (checkout.root / ".uv/bin/uv").is_file()
    assert checkout.count_uv_calls("pip install") == 1


def test_missing_uv_and_python_give_one_error(checkout):
    (checkout.bin_directory / "uv").unlink()
    result = checkout.run_install()
    assert result.returncode != 0
    assert result.stderr.startswith("Error: uv is not on PATH")
    assert result.stderr.count("Error: ") == 1


def test_import_on_old_python_exits_without_traceback():
    program = "import sys; sys.version_info = (3, 13, 0); import dyadcast"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    min_version = project["requires-python"].removeprefix(">=")
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert message.startswith(f"Error: dyadcast requires Python {min_version} or later")
