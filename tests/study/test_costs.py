import pytest
from support import make_still_track

from dyadcast.config import ExperimentSettings, SegmentSettings
from dyadcast.io import parquet
from dyadcast.study.costs import Costs
from dyadcast.study.study import Study


@pytest.fixture
def estimate_evaluation(tmp_path):
    """A function that returns the estimated cost of evaluating a model on one track."""
    parquet.save_track(make_still_track(500), tmp_path / "a.parquet")
    (tmp_path / "s.csv").write_text("session,task,participant,split,source\n1,t,a,test,a.parquet")
    study = Study({"recordings": str(tmp_path / "s.csv")}, tmp_path / "results")
    return lambda model: Costs(study).estimate_forecasts(
        "evaluate", ExperimentSettings(model=model), SegmentSettings(), study.list_keys()
    )


@pytest.mark.parametrize("model", ["damped_velocity", "linear_ar"])
def test_linear_baseline_is_evaluated_at_the_cost_of_zero_velocity(estimate_evaluation, model):
    assert estimate_evaluation(model) == estimate_evaluation("zero_velocity")


@pytest.mark.parametrize("model", ["gaussian", "tcn", "package.module:Custom"])
def test_networks_and_sampling_models_cost_more_than_zero_velocity(estimate_evaluation, model):
    cost, baseline_cost = estimate_evaluation(model), estimate_evaluation("zero_velocity")
    assert cost.seconds > baseline_cost.seconds
    assert cost.megabytes > baseline_cost.megabytes
