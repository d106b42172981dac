"""Batches, Snakemake's own features, upgrades, and restrictive file systems."""

import errno
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, make_still_track, make_swaying_track, read_csv, run_dyadcast
from workflow_runs import list_errors, run_workflow

from dyadcast import DyadcastError, load
from dyadcast.io import parquet
from dyadcast.pipeline.launch import load_config_values
from dyadcast.pipeline.locks import lock_run

CONFIG = {"recordings": "sheet.csv", "compare": ["zero_velocity"], "exports": ["csv"]}
CONFIG |= {"segments": {"clusters": 2}}
SNAKEFILE = ROOT / "Snakefile"


@pytest.fixture
def study(tmp_path):
    """Six people, whose sources are tracks."""
    rows = ["session,task,participant,split,source"]
    for index in range(6):
        parquet.save_track(make_swaying_track(8, phase=index), tmp_path / f"{index}.parquet")
        rows.append(f"{index},talk,p{index},{'train' if index < 4 else 'test'},{index}.parquet")
    (tmp_path / "sheet.csv").write_text("\n".join(rows))
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text(json.dumps(CONFIG))
    return tmp_path


def run_snakemake(study, *arguments):
    result = run_dyadcast("--cores", "2", *arguments, cwd=study, module="snakemake")
    assert result.returncode == 0, result.stdout
    return result.stdout


def list_stems(directory, pattern):
    return sorted(path.stem for path in directory.glob(pattern))


@pytest.mark.slow
def test_corrupt_file_fails_alone_in_its_batch_and_reruns_alone(study):
    good_bytes = (study / "4.parquet").read_bytes()
    (study / "4.parquet").write_bytes(good_bytes.replace(good_bytes[-30000:-29900], bytes(100)))
    result = run_dyadcast("run", cwd=study)
    assert result.returncode == 1
    (message,) = list_errors(result)
    assert "4.parquet: not a readable dyadcast track" in message
    results, others = study / "results", ["p0", "p1", "p2", "p3", "p5"]
    assert len(list(results.glob("logs/finish/**/*.log"))) == 1
    assert list_stems(results, "tracks/*/*/*") == list_stems(results, "exports/csv/*/*/*") == others
    assert not (results / "scores/summary.csv").exists()
    assert "not a readable dyadcast track" in (results / "report/index.html").read_text()

    mtimes = {path: path.stat().st_mtime_ns for path in results.glob("[te]*/**/p?.*")}
    (study / "4.parquet").write_bytes(good_bytes)
    run_workflow(study)
    assert len(mtimes) == 10
    assert mtimes == {path: path.stat().st_mtime_ns for path in mtimes}
    assert len(read_csv(results / "exports/csv/4/talk/p4.csv")) == 200


@pytest.mark.slow
def test_single_file_is_a_target(study):
    target = "results/exports/netcdf/1/talk/p1.nc"
    run_workflow(study, target, module="dyadcast")
    assert list_stems(study, "results/exports/netcdf/*/*/*") == ["p1"]
    assert "Nothing to be done" in run_workflow(study, target, module="dyadcast")
    result = run_dyadcast("run", "results/tracks/1/talk/nobody.parquet", cwd=study)
    assert result.returncode == 1
    assert "the sheet and the config define no tracks/1/talk/nobody.parquet" in result.stdout


@pytest.mark.slow
def test_stale_result_with_a_future_mtime_is_rebuilt(study):
    run_workflow(study, "results/tables/coverage.csv")
    for path in [study / "0.parquet", *(study / "results").rglob("*")]:
        os.utime(path, (2**31 - 100,) * 2)
    parquet.save_track(make_still_track(7), study / "1.parquet")
    run_workflow(study, "results/tables/coverage.csv")
    assert read_csv(study / "results/tables/coverage.csv")[1]["frames"] == "7"


@pytest.mark.slow
def test_snakemake_report_contains_the_tables_and_figures(study):
    run_workflow(study)
    assert "Nothing to be done" in run_snakemake(study, "--snakefile", SNAKEFILE)
    run_snakemake(study, "--snakefile", SNAKEFILE, "--report", "report.zip")
    shutil.unpack_archive(study / "report.zip", study / "unpacked")
    names = {path.name for path in (study / "unpacked").rglob("*")}
    assert {"coverage.csv", "summary.csv", "clusters.png", "test.tex", "index.html"} < names


IMPORTING_SNAKEFILE = f"""
module dyadcast:
    snakefile: "{SNAKEFILE}"
    config: config["study"]
    pathvars:
        results="out/dyadcast"

use rule * from dyadcast as dyadcast_*

rule count_bytes:
    default_target: True
    input:
        rules.dyadcast_exports.input,
        track="out/dyadcast/tracks/2/talk/p2.parquet",
        table="out/dyadcast/scores/summary.csv",
    output: "out/bytes.txt"
    shell: "cat {{input.track}} {{input.table}} | wc -c >{{output}}"

rule copy_export:
    input: rules.dyadcast_tracks.input
    output: "out/copy.parquet"
    run:
        assert len(input) == 1
        shell("cp out/dyadcast/tracks/3/talk/p3.parquet {{output}}")
"""


@pytest.mark.slow
def test_workflow_can_be_imported_as_a_module(study):
    (study / "Snakefile").write_text(IMPORTING_SNAKEFILE)
    (study / "config/config.yaml").write_text("belongs_to: the importer")
    (study / "first.yaml").write_text(json.dumps({"study": CONFIG}))
    run_snakemake(study, "--configfile", "first.yaml")
    size = int((study / "out/bytes.txt").read_text())
    assert size > (study / "out/dyadcast/tracks/2/talk/p2.parquet").stat().st_size
    assert (study / "out/dyadcast/manifest.json").exists()
    assert not (study / "results").exists()
    assert "Nothing to be done" in run_snakemake(study, "--configfile", "first.yaml")
    parquet.save_track(make_still_track(170), study / "2.parquet")
    run_snakemake(study, "--configfile", "first.yaml")
    assert int((study / "out/bytes.txt").read_text()) < size


@pytest.mark.slow
def test_importing_rule_reruns_after_another_target_updates_a_track(study):
    (study / "Snakefile").write_text(IMPORTING_SNAKEFILE)
    (study / "first.yaml").write_text(json.dumps({"study": CONFIG}))
    config = "--configfile", "first.yaml"
    run_snakemake(study, "copy_export", *config)
    parquet.save_track(make_still_track(170), study / "3.parquet")
    run_snakemake(study, "out/dyadcast/tracks/3/talk/p3.parquet", *config)
    output = run_snakemake(study, "copy_export", *config)
    assert len(load(study / "out/copy.parquet")) == 170
    assert "dyadcast_finish" not in output
    forced = run_snakemake(study, "dyadcast_tracks", "-n", *config, "--forcerun", "copy_export")
    assert "dyadcast_finish" not in forced


@pytest.mark.slow
def test_batch_failure_fails_a_run_that_ends_with_that_batch(study):
    (study / "sheet.csv").write_text("session,task,participant,source,start\n0,talk,a,0.parquet,99")
    for program in ["dyadcast", "run"], ["snakemake", "-c1", "-s", SNAKEFILE]:
        result = run_dyadcast(*program[1:], "--until", "finish", cwd=study, module=program[0])
        assert result.returncode == 1
        assert "Error: 0.parquet: has no frame between start" in result.stdout


@pytest.mark.slow
def test_report_lists_mixed_package_versions(study):
    for index, version in (0, "2026.5"), (1, "2026.5"), (2, "2027.0"):
        track = load(study / f"{index}.parquet")
        track.provenance["detect"] = {"frames": 200, "versions": {"openvino": version, "av": "19"}}
        parquet.save_track(track, study / f"{index}.parquet")
    run_workflow(study, "report")
    page = (study / "results/report/index.html").read_text()
    assert "different versions of openvino: 2026.5 (2 of 3), 2027.0 (1 of 3)" in page
    assert page.count("different versions") == 1


@pytest.mark.slow
def test_review_and_run_read_the_same_config(study, monkeypatch):
    monkeypatch.chdir(study)
    Path("first.yaml").write_text("annotations: released_raw\nsmooth: {hand_beta: 1}\nseed: 3")
    Path("second.yaml").write_text("annotations: null\nsmooth: {min_cutoff: 2}")
    settings = ["smooth={body_beta: 2}", "seed=4", "tasks="]
    values = load_config_values([Path("first.yaml"), Path("second.yaml")], settings)
    assert values["annotations"] is None
    files = "--configfile", "first.yaml", "second.yaml"
    run_workflow(
        study, "results/tables/coverage.csv", *files, "--config", *settings, module="dyadcast"
    )
    manifest = json.loads(Path("results/manifest.json").read_bytes())
    assert manifest["tables"]["tables/coverage.csv"]["config"] == values


def downgrade_records(results):
    """Release 75693e4 wrote a digest in place of the key, and no receipts."""
    shutil.rmtree(results / ".run")
    for path in (results / ".records").rglob("*.json"):
        record = json.loads(path.read_bytes())
        record["digest"] = record.pop("key")
        path.write_text(json.dumps(record))


@pytest.mark.slow
def test_legacy_results_are_adopted_by_touch_and_otherwise_backed_up(study, tmp_path_factory):
    run_workflow(study, "scores")
    downgrade_records(study / "results")
    parquet.save_track(make_still_track(3), study / "results/tracks/0/talk/p0.parquet")
    (study / "results/models/zero_velocity/losses.csv").write_text("released")
    touched = shutil.copytree(study, tmp_path_factory.mktemp("touched") / "study")

    run_workflow(touched, "scores", "--touch", module="dyadcast")
    assert "Nothing to be done" in run_workflow(touched, "scores", module="dyadcast")
    assert len(load(touched / "results/tracks/0/talk/p0.parquet")) == 3

    (error_file,) = touched.glob("results/scores/main/test/zero_velocity.npz")
    np.savez(error_file, sums=[0])  # as in 75693e4, without the arrays that were added later
    downgrade_records(touched / "results")
    run_workflow(touched, "scores", "--touch", module="dyadcast")
    run_workflow(touched, "tables")
    assert (touched / "results/figures/comparison/test.pdf").exists()

    output = run_workflow(study, "scores")
    assert "7 tracks and models have no record" in output
    assert len(load(study / "results/tracks/0/talk/p0.parquet")) == 200
    (track,) = study.glob("results/outdated/tracks/0/talk/p0 *.parquet")
    (losses,) = study.glob("results/outdated/models/zero_velocity */losses.csv")
    assert (len(load(track)), losses.read_text()) == (3, "released")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP])
def test_file_system_without_locks_is_reported(tmp_path, monkeypatch, code):
    def fail_to_lock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", fail_to_lock)
    expected = f"{tmp_path}: its file system does not support locks"
    with pytest.raises(DyadcastError, match=expected), lock_run(tmp_path):
        pass


@pytest.mark.parametrize("program", [["dyadcast", "run"], ["snakemake", "-c1", "-s", SNAKEFILE]])
@pytest.mark.parametrize("directory", [".", "results", "home"])
@pytest.mark.slow
def test_read_only_directory_is_reported_in_one_line(study, directory, program):
    (study / directory).mkdir(exist_ok=True)
    variables = os.environ | {"HOME": str(study / "home"), "XDG_CACHE_HOME": ""}
    # Root may write anywhere, unless it gives up this capability.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*prefix, sys.executable, "-m", *program]
    (study / directory).chmod(0o555)
    result = subprocess.run(command, cwd=study, env=variables, capture_output=True, text=True)
    (study / directory).chmod(0o755)
    assert result.returncode == 1
    name = study if directory == "." else directory
    (message,) = re.findall("^Error: .*", result.stderr, re.MULTILINE)
    assert re.fullmatch(f"Error: .*{name}.*: cannot be written: Permission denied", message)
    assert "Traceback" not in result.stderr
