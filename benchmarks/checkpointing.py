"""A model for benchmarks/kills.py that saves a checkpoint after every step."""

import time

from dyadcast.forecast import trainer
from dyadcast.forecast.dyadnet.model import Dyadnet

trainer.CHECKPOINT_SECONDS = 0


class Checkpointing(Dyadnet):
    def rate_factor(self, done: float) -> float:
        time.sleep(0.15)  # so that a kill can interrupt the training, also on a fast machine
        return super().rate_factor(done)
