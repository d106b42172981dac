import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from support import make_swaying_track

from dyadcast import DyadcastError, load_model
from dyadcast.config import TrainSettings
from dyadcast.forecast.baselines import ZeroVelocity
from dyadcast.forecast.store import save_model
from dyadcast.registry import MODELS


def save_random_network(name, directory):
    torch.manual_seed(0)
    model = MODELS.load_class(name)(TrainSettings(width=1 / 64, horizon=25))
    for parameter in model.network.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    save_model(model, name, directory, [], {})
    return model


def test_custom_model_loads_only_with_its_class(tmp_path):
    save_model(ZeroVelocity(), "this:Zen", tmp_path / "custom", [], {})
    with pytest.raises(DyadcastError, match="pass it as model_class"):
        load_model(tmp_path / "custom")
    assert isinstance(load_model(tmp_path / "custom", ZeroVelocity), ZeroVelocity)


def test_rejects_missing_weights(tmp_path):
    save_model(ZeroVelocity(), "dyadnet", tmp_path / "model", [], {})
    with pytest.raises(DyadcastError, match="model: not a readable dyadcast model"):
        load_model(tmp_path / "model")


def test_rejects_oversized_settings_without_allocating_the_network(tmp_path):
    save_random_network("tcn_mlp", tmp_path / "model")
    path = tmp_path / "model/model.json"
    header = json.loads(path.read_text())
    header["settings"]["audio"] = "v2"
    header["context"]["sizes"] = {"audio": 10**13}  # a layer of 2.56 petabytes
    path.write_text(json.dumps(header))
    with pytest.raises(DyadcastError, match=r"weights do not match its settings: contexts\.audio"):
        load_model(tmp_path / "model")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "format_1_names"),
    [
        ("stgnn", {"encoder.input_projection.": "encoder.start.", ".projections.": ".maps."}),
        ("transformer_t", {"position_embedding": "places", "feed_forward": "feed"}),
        (
            "transformer_st",
            {"input_projection": "start", "position_embedding": "places", "feed_forward": "feed"},
        ),
    ],
)
def test_migrates_the_weight_keys_of_format_1(tmp_path, name, format_1_names):
    """tests/stored has complete models of format 1 for the other networks."""
    model = save_random_network(name, tmp_path / "model")
    path = tmp_path / "model/weights.safetensors"
    weights = load_file(path)
    for current, previous in format_1_names.items():
        assert any(current in key for key in weights)
        weights = {key.replace(current, previous): array for key, array in weights.items()}
    save_file(weights, path)
    track = make_swaying_track(5)
    expected = model.predict(track, 110)
    np.testing.assert_array_equal(load_model(tmp_path / "model").predict(track, 110), expected)


def test_stores_transposed_weights_in_order(tmp_path):
    class TransposedModel(ZeroVelocity):
        def get_weights(self):
            return {"matrix": np.arange(6).reshape(2, 3).T}

        def load_weights(self, weights):
            self.matrix = weights["matrix"]

    save_model(TransposedModel(), "custom:TransposedModel", tmp_path / "model", [], {})
    matrix = load_model(tmp_path / "model", TransposedModel).matrix
    assert matrix.tolist() == [[0, 3], [1, 4], [2, 5]]
