"""Writes random weights for the detector of 100DOH, which classify every proposal as a hand."""

import sys
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[2] / "src/dyadcast/extract/children"))
from detectron2_call import build_detector

torch.manual_seed(0)
state = build_detector(80, "cpu").state_dict()
for name, tensor in state.items():
    if name.endswith("conv3.norm.weight"):
        tensor *= 0.1  # otherwise 101 random layers overflow
state["roi_heads.box_predictor.cls_score.bias"][0] = 20
state["proposal_generator.anchor_generator.cell_anchors.0"] = torch.zeros(3, 4)
torch.save({"model": state, "iteration": 1}, Path(sys.argv[1], "model_0529999.pth"))
