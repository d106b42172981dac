"""The registry's entries agree with the classes that they describe."""

import pytest

from dyadcast.config import TrainSettings
from dyadcast.forecast.neural import NeuralForecaster
from dyadcast.registry import MODEL_ENTRIES, MODELS


@pytest.mark.parametrize("name", MODEL_ENTRIES)
def test_entry_matches_its_class(name):
    entry, model = MODEL_ENTRIES[name], MODELS.load_class(name)()
    assert model.supports_method("fit") == (entry.kind != "baseline")
    assert isinstance(model, NeuralForecaster) == (entry.kind == "network")
    assert model.supports_method("forecast_samples") == entry.draws_samples
    assert model.settings_class is entry.settings_class
    has_other_defaults = model.settings.model_dump() != TrainSettings(horizon=50).model_dump()
    assert has_other_defaults == entry.settings_class.overrides_defaults


@pytest.mark.parametrize("name", MODEL_ENTRIES)
def test_settings_class_lists_only_existing_keys(name):
    settings_class = MODEL_ENTRIES[name].settings_class
    keys = settings_class.unsupported_keys | settings_class.inherited_keys
    assert keys | settings_class.ignored_keys <= TrainSettings.model_fields.keys()
