"""The checks of what a custom network's `loss` and `pixels` return."""

import pytest
import torch

from dyadcast import DyadcastError
from dyadcast.forecast.batch import Batch
from dyadcast.forecast.neural import NeuralForecaster

BATCH = Batch(torch.ones(2, 100, 78, 3), torch.ones(2, 2), torch.ones(2, 50, 78, 2))


class Returning(NeuralForecaster):
    """Both methods return the attribute `result`."""

    def pixels(self, batch):
        return self.result

    def loss(self, batch):
        return self.result


def create_model(result):
    model = Returning()
    model.result = result
    return model


def test_count_of_a_loss_may_be_an_integer():
    total, count = create_model((torch.tensor(6.0), 3)).compute_horizon_loss(BATCH)
    assert torch.equal(total / count.clamp(min=1), torch.tensor(2.0))


@pytest.mark.parametrize("result", [torch.tensor(1.0), torch.ones(2), (torch.ones(5), 5), None])
def test_invalid_loss_names_its_file_and_line(result):
    line = Returning.loss.__code__.co_firstlineno
    message = rf"Returning.loss \(.*test_custom_outputs.py, line {line}\) must return a pair"
    with pytest.raises(DyadcastError, match=message):
        create_model(result).compute_horizon_loss(BATCH)


def test_invalid_pixels_name_both_shapes():
    message = r"Returning.pixels .* \(2, 1, 78, 2\). Expected \(2, 50, 78, 2\)"
    with pytest.raises(DyadcastError, match=message):
        create_model(BATCH.last_pose).sum_distances(BATCH)
