"""The gain of each of the papers' models over zero velocity, with the settings of config/cpu.yaml.

`python -m benchmarks.paper_models OUTPUT_DIRECTORY SHEET ...` runs one study per sheet. It exits
with status 1 if a model loses more than 2% over 2 s on a sheet.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

import yaml

from benchmarks.measure import DYADCAST, ROOT, print_result

MAX_LOSS_PERCENT = 2
# Steps replace `max_minutes`, so that a model does not depend on the machine's load.
STEP_COUNTS = {"tcn": 3000, "tcn_mlp": 3000, "tcn_lstm": 3000}
STEP_COUNTS |= {"tcn_gru": 200, "seq2seq_lstm": 200, "seq2seq_gru": 200}
STEP_COUNTS |= {"transformer_t": 100, "stgnn": 100, "transformer_st": 20}


def run_study(sheet: Path, names: list[str], directory: Path) -> None:
    config = yaml.safe_load((ROOT / "config/cpu.yaml").read_bytes())
    config |= {"recordings": str(sheet.resolve()), "compare": names, "train": {"device": "cpu"}}
    config["segments"]["stride"] = 25  # a test window per second
    config["experiments"] = {
        name: config["experiments"][name] | {"max_steps": STEP_COUNTS[name]} for name in names
    }
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "study.json").write_text(json.dumps(config))
    command = [*DYADCAST, "run", "scores", "--configfile", "study.json", "--cores", "1"]
    subprocess.run(command, cwd=directory, check=True)


def read_gain(directory: Path, name: str, metric: str) -> float:
    """The gain over zero velocity on the test split, in percent."""
    with (directory / "results/scores/summary.csv").open() as file:
        errors = {
            row["experiment"]: float(row["value"])
            for row in csv.DictReader(file)
            if (row["split"], row["part"], row["metric"]) == ("test", "all", metric)
        }
    return 100 * (1 - errors[name] / errors["zero_velocity"])


def read_kept_step(directory: Path, name: str) -> str:
    with (directory / "results/models" / name / "losses.csv").open() as file:
        return min(csv.DictReader(file), key=lambda row: float(row["val_mpjpe"]))["step"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper_models")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("sheets", nargs="+", type=Path)
    parser.add_argument("--models", nargs="+", choices=STEP_COUNTS, default=list(STEP_COUNTS))
    arguments = parser.parse_args()
    directories = [arguments.output_directory / sheet.stem for sheet in arguments.sheets]
    for sheet, directory in zip(arguments.sheets, directories, strict=True):
        run_study(sheet, arguments.models, directory)
    all_gains = []
    for name in arguments.models:
        gains = [read_gain(directory, name, "mpjpe") for directory in directories]
        short_gains = [read_gain(directory, name, "st") for directory in directories]
        kept_steps = " / ".join(read_kept_step(directory, name) for directory in directories)
        print_result(
            f"{name}: MPJPE gain in %, by sheet",
            _format_gains(gains),
            f"at least -{MAX_LOSS_PERCENT}; ST {_format_gains(short_gains)}; "
            f"kept step {kept_steps} of {STEP_COUNTS[name]}",
        )
        all_gains += gains
    sys.exit(min(all_gains) < -MAX_LOSS_PERCENT)


def _format_gains(gains: list[float]) -> str:
    return " / ".join(f"{gain:.1f}" for gain in gains)


if __name__ == "__main__":
    main()
