"""Without a new version, users' stale results would count as current after an upgrade."""

import json

import pytest
import stage_outputs

from dyadcast.stages.versions import VERSIONS

pytestmark = pytest.mark.slow


def test_stage_output_changes_only_with_its_version(tmp_path):
    stage_outputs.run_study(tmp_path)
    outputs = stage_outputs.summarise_outputs(tmp_path / "results")
    snapshot = json.loads(stage_outputs.SNAPSHOT.read_bytes())
    assert {"detect", "repair", "finish", "train", "evaluate", "write_report"} < outputs.keys()
    changed = stage_outputs.list_changed_rules(snapshot["outputs"], outputs)
    assert (changed, snapshot["versions"]) == ([], VERSIONS), stage_outputs.__doc__
