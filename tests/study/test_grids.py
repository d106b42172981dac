"""An experiment's `params` and `grid`: validation, planning, storage and error messages."""

import re
from contextlib import nullcontext

import pytest
from custom_models import Declaring
from drifting_corpus import plan_tasks, write_corpus

from dyadcast import DyadcastError, load_model
from dyadcast.config import TrainSettings, parse_config
from dyadcast.errors import describe_exception
from dyadcast.stages.train import train_model

DRIFTING = "custom_models:Drifting"
ROWS = [(f"s{i}", f"p{i}", split, 1) for i, split in enumerate(["train"] * 3 + ["test"])]


@pytest.fixture(scope="module")
def plan_experiment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("grids")
    config = write_corpus(directory, ROWS, compare=["mine"])
    return lambda **settings: plan_tasks(directory, config | {"experiments": {"mine": settings}})[1]


def test_params_from_command_line_become_numbers():
    params = {"rate": "1e-3", "sizes": ["8", 16], "bias": "false", "cell": "gru", "id": "007"}
    config = parse_config({"recordings": "a.tsv", "experiments": {"mine": {"params": params}}})
    expected = {"rate": 0.001, "sizes": [8, 16], "bias": False, "cell": "gru", "id": "007"}
    assert config.experiments["mine"].params == expected


def test_stored_model_restores_params_over_defaults(tmp_path):
    settings = TrainSettings(params={"speed": 5})
    train_model("custom_models:Declaring", [], tmp_path / "model", settings, seed=0)
    assert load_model(tmp_path / "model", Declaring).params == {"speed": 5, "gain": 2}
    assert Declaring().params == {"speed": 1, "gain": 2}


def test_grid_trains_each_combination(plan_experiment):
    grid = {"params.speed": [1, 2], "learning_rate": ["1e-3", 0.1]}
    tasks = plan_experiment(model=DRIFTING, params={"gain": 3}, grid=grid)
    settings = {
        task.name: task.arguments.settings for task in tasks.values() if task.rule == "train"
    }
    assert {name: (value.learning_rate, value.params) for name, value in settings.items()} == {
        f"mine-learning_rate_{rate}-speed_{speed}": (rate, {"gain": 3, "speed": speed})
        for rate in (0.001, 0.1)
        for speed in (1, 2)
    }


def test_class_in_compare_uses_the_experiment_of_its_name(tmp_path):
    experiments = {"Drifting": {"params": {"gain": 3}, "grid": {"params.speed": [2]}}}
    config = write_corpus(tmp_path, ROWS, compare=[DRIFTING], experiments=experiments)
    _, tasks = plan_tasks(tmp_path, config)
    assert tasks["models/Drifting-speed_2"].arguments.settings.params == {"gain": 3, "speed": 2}


def test_candidate_names_are_distinct_file_names(plan_experiment):
    values = ["../a", "a/b", "a b", "A", "a", [1, 2], "x" * 300]
    tasks = plan_experiment(model=DRIFTING, grid={"params.speed": values})
    names = {task.name.lower() for task in tasks.values() if task.rule == "train"}
    assert len(names) == len(values)
    assert all(re.fullmatch(r"mine-[\w.-]{1,100}", name) for name in names)


def test_grid_without_val_rows_selects_on_held_out_train_recording(plan_experiment):
    tasks = plan_experiment(model=DRIFTING, grid={"params.speed": [1, 2]}, seeds=2)
    error_files = tasks["models/mine-seed2"].inputs["errors"]
    evaluations = [task for task in tasks.values() if task.outputs[0] in error_files]
    (key,) = {track.key for task in evaluations for track in task.arguments.forecasts.tracks}
    assert len(evaluations) == 4
    assert key.session in {"s0", "s1", "s2"}
    for task in tasks.values():
        if task.rule == "train":
            assert [track.key for track in task.arguments.tracks if track.split == "val"] == [key]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "custom_models:Driftin"}, "has no class Driftin. Did you mean Drifting?"),
        ({"model": "custom_model:Drifting"}, "Cannot find the module 'custom_model'"),
        ({"grid": {"params.sped": [1]}}, "has no params.sped. Did you mean speed?"),
        ({"params": {"gian": 1}}, "has no params.gian. Did you mean gain?"),
        ({"params": {"speed": float("nan")}}, "experiments.mine.params: "),
        ({"model": "custom_models:Declaring", "params": {"size": 1}}, "has no params.size"),
        ({"model": "tcn", "grid": {"params.hidden": [1]}}, "tcn has no params.hidden"),
        ({"model": "dyadnet", "grid": {"offsets": [True]}}, "dyadnet has no setting offsets"),
        ({"model": "linear_ar", "grid": {"dropout": [0]}}, "linear_ar has no setting dropout"),
        ({"grid": {"learning_rat": [1]}}, "no setting learning_rat. Did you mean learning_rate?"),
        ({"grid": {"speed": [1]}}, "For self.params['speed'], the key is params.speed."),
        ({"grid": {"dropout": [0, 0.1]}}, "Its class does not read self.settings.dropout."),
        ({"grid": {"hold_out": [0.1, 0.2]}}, "hold_out cannot vary"),
        ({"grid": {"batch_size": [8, 0]}}, "grid.batch_size: Input should be greater than 0"),
        ({"grid": {"batch_size": []}}, "grid.batch_size: List should have at least 1 item"),
        ({"grid": {"batch_size": [8, 8]}}, "repeats the combination {'batch_size': 8}"),
    ],
)
def test_invalid_experiment_fails_while_planning(plan_experiment, settings, message):
    with pytest.raises(DyadcastError, match=re.escape(message)):
        plan_experiment(**{"model": DRIFTING} | settings)


@pytest.mark.parametrize(
    ("code", "exception"),
    [("import absent_library", "ModuleNotFoundError"), ("1 / 0", "Zero"), ("def f(:", "Syntax")],
)
def test_import_error_names_file_and_line(tmp_path, monkeypatch, code, exception):
    (tmp_path / "broken_model.py").write_text(f"import json\n{code}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DyadcastError, match=rf"{exception}.*broken_model.py, line 2"):
        train_model("broken_model:Model", [], tmp_path / "model", TrainSettings(), seed=0)


def test_class_that_is_no_forecaster_is_rejected(tmp_path):
    with pytest.raises(DyadcastError, match="'pathlib:Path' is not a subclass of Forecaster"):
        train_model("pathlib:Path", [], tmp_path / "model", TrainSettings(), seed=0)


@pytest.mark.parametrize(
    ("code", "accepts_any_name"),
    [
        ("from custom_models import Drifting as Model", False),
        ("from custom_models import Drifting\nclass Model(Drifting): ...", False),
        ("class Model:\n    def build(self): return Network(**self.params)", True),
        ("class Model:\n    def build(self): return build_network(self)", True),
        ("class Model:\n    params = load_defaults()", True),
        ("import base\nclass Model(base.Model): ...", True),
        ("Model = create_class()", True),
        ("from base import *", True),
        ("class Model(Model): ...", True),
    ],
)
def test_params_are_checked_without_running_the_module(
    plan_experiment, tmp_path, monkeypatch, code, accepts_any_name
):
    (tmp_path / "unimported.py").write_text(f"raise RuntimeError\n{code}\n")
    monkeypatch.syspath_prepend(tmp_path)
    tasks = plan_experiment(model="unimported:Model", params={"speed": 1})
    assert tasks["models/mine"].arguments.settings.params == {"speed": 1}
    expectation = pytest.raises(DyadcastError, match=r"has no params\.size")
    with nullcontext() if accepts_any_name else expectation:
        plan_experiment(model="unimported:Model", params={"size": 1})


@pytest.mark.parametrize(
    "code",
    [
        "class Model:\n    def build(self): return Dropout(self.settings.dropout)",
        "class Model:\n    def build(self): return Network(self.settings)",
        "class Model:\n    def build(self): return Network(**self.settings.model_dump())",
        "class Model:\n    def build(self): return build_network(model=self)",
        "class Model:\n    def __init__(self, options): self.rate = options.dropout",
        "from dyadcast.forecast.dyadnet.model import Dyadnet\nclass Model(Dyadnet): ...",
    ],
)
def test_grid_accepts_a_setting_that_the_class_may_read(
    plan_experiment, tmp_path, monkeypatch, code
):
    (tmp_path / "unimported.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    tasks = plan_experiment(model="unimported:Model", grid={"dropout": [0.2]})
    assert tasks["models/mine-dropout_0.2"].arguments.settings.dropout == 0.2


@pytest.mark.parametrize("path", ["model.py", "site-packages/model.py"])
def test_exception_in_library_is_located_in_calling_user_code(path):
    code = compile("import json\n\njson.loads('{')", path, "exec")
    with pytest.raises(ValueError, match="Expecting") as caught:
        exec(code, {"__name__": "model"})
    error = caught.value.with_traceback(caught.tb.tb_next)  # without this test's frame
    assert re.fullmatch(
        rf"JSONDecodeError: Expecting .* \({path}, line 3, in <module>\)",
        describe_exception(error),
    )
