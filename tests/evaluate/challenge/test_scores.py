"""Reading submissions, and the challenge's scores against those of the official kit."""

import copy
import json
import math

import numpy as np
import pytest
from support import run_dyadcast

from dyadcast import DyadcastError
from dyadcast.evaluate.challenge.scores import score_files

CASES = ["plain", "missing_parts", "on_thresholds", "float_predictions", "zero_palm", "nan_values"]
FILE_NAMES = ("ground_truth.json", "predictions.json", "distances.csv")


@pytest.mark.parametrize("limit", ["0.1", "0.25"])
@pytest.mark.parametrize("case", CASES)
def test_scores_equal_those_of_the_official_kit(shared_data, case, limit):
    directory = shared_data / "challenge/scoring" / case
    expected = json.loads((directory / "expected.json").read_text())[limit]
    scores = score_files(*(directory / name for name in FILE_NAMES), float(limit))
    assert list(scores) == list(expected)
    expected_values = [math.nan if value is None else value for value in expected.values()]
    np.testing.assert_allclose(list(scores.values()), expected_values, rtol=0, atol=1e-12)


@pytest.mark.slow
def test_score_command_prints_the_scores_as_text_and_json(shared_data):
    directory = shared_data / "challenge/scoring/nan_values"
    command = "score", *FILE_NAMES[:2], "--distances", FILE_NAMES[2]
    expected = json.loads((directory / "expected.json").read_text())["0.25"]
    assert json.loads(run_dyadcast(*command, "--json", cwd=directory).stdout) == pytest.approx(
        expected
    )
    lines = run_dyadcast(*command, "--face-limit", "0.1", cwd=directory).stdout.splitlines()
    assert lines[:2] == ["face: 0.2387", "body: nan"]


def create_frame(x=0):
    sizes = {"face": 28, "body": 10, "left_hand": 20, "right_hand": 20}
    return {part: [[x, 0] for _ in range(size)] for part, size in sizes.items()}


@pytest.fixture
def score_modified(tmp_path):
    """Score a copy of the truth after `modify`, which edits it or returns the file's text."""

    def score_modified(modify):
        truth = {"001002": {"FC1_T": {"00001": create_frame(), "00002": create_frame(50)}}}
        predictions = copy.deepcopy(truth)
        (tmp_path / FILE_NAMES[0]).write_text(json.dumps(truth))
        text = modify(predictions, predictions["001002"]["FC1_T"])
        (tmp_path / FILE_NAMES[1]).write_text(
            text if isinstance(text, str) else json.dumps(predictions, indent=1)
        )
        (tmp_path / FILE_NAMES[2]).write_text(
            "session,task,interpupil,palm,head\n1002,FC1_T,50,50,100"
        )
        return score_files(*(tmp_path / name for name in FILE_NAMES), 0.25)

    return score_modified


def test_scores_match_a_worked_example_with_reordered_frames(score_modified):
    # 10 px is a fifth of 50: within 21 of the face's thresholds, 61 of a hand's and 9 of a joint's.
    def move_first_frame_to_end(_, frames):
        del frames["00001"]
        frames["00001"] = create_frame(10)

    scores = score_modified(move_first_frame_to_end)
    expected = [(1 + 21 / 101) / 2, (1 + 9 / 11) / 2, (1 + 61 / 101) / 2]
    assert list(scores.values())[:3] == pytest.approx(expected)


def test_infinity_is_a_miss(score_modified):
    scores = score_modified(lambda _, frames: frames.update({"00001": create_frame(-math.inf)}))
    assert set(scores.values()) == {0.5}


def create_part_setter(part, value):
    return lambda _, frames: frames["00002"].update({part: value})


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda predictions, _: predictions["001002"].clear(), "has no video 001002/FC1_T"),
        (
            lambda predictions, _: predictions.update({"9": {"FC2_T": {}}}),
            "has the video 9/FC2_T, which",
        ),
        (lambda _, frames: frames.pop("00002"), "001002/FC1_T has no frame '00002'"),
        (
            lambda _, frames: frames.update({"00003": create_frame()}),
            "has the frame 001002/FC1_T/00003",
        ),
        (lambda _, frames: frames["00002"].pop("body"), "FC1_T/00002: should have the parts"),
        (create_part_setter("face", [[0, 0]] * 68), "00002: the face has 68 points, not 28"),
        (
            create_part_setter("body", [[0, 0, 0]] * 10),
            r"00002: each point of the body should be \[x, y\]",
        ),
        (
            create_part_setter("body", [[0, 0, 0], [0]] * 5),
            r"00002: each point of the body should be \[x, y\]",
        ),
        (
            create_part_setter("body", [["0", 0]] * 10),
            "00002: the body has a coordinate that is not a number",
        ),
        (
            create_part_setter("left_hand", 0),
            "00002: the left_hand should be a list of points or -1",
        ),
        (
            create_part_setter("left_hand", None),
            "00002: the left_hand should be a list of points or -1",
        ),
        (lambda *_: '{"001002": ', "is not valid JSON"),
        (lambda *_: "[" * 100_000 + "]" * 100_000, "the nesting depth reaches"),
        (lambda *_: '{"1": {}, "1": {}}', "the file has a duplicate key"),
        (lambda *_: "[]", "the file should be a JSON object"),
    ],
)
def test_rejects_invalid_submission_with_its_location(score_modified, modify, message):
    with pytest.raises(DyadcastError, match=rf"predictions\.json: .*{message}"):
        score_modified(modify)
