"""The hand detector of 100DOH: detectron2's Faster R-CNN on a ResNeXt-101 with an FPN."""

from __future__ import annotations

from typing import Any

import numpy as np

_LEVELS = ["res2", "res3", "res4", "res5"]
_OBSOLETE_KEYS = ("cell_anchors", "pixel_mean", "pixel_std")  # older versions stored these buffers
# The differences from detectron2's default config.
_MODEL_CONFIG = {
    "PIXEL_STD": [57.375, 57.12, 58.395],
    "BACKBONE.NAME": "build_resnet_fpn_backbone",
    "RESNETS.DEPTH": 101,
    "RESNETS.NUM_GROUPS": 32,
    "RESNETS.WIDTH_PER_GROUP": 8,
    "RESNETS.STRIDE_IN_1X1": False,
    "RESNETS.OUT_FEATURES": _LEVELS,
    "FPN.IN_FEATURES": _LEVELS,
    "ANCHOR_GENERATOR.SIZES": [[2**power] for power in range(5, 10)],
    "RPN.IN_FEATURES": [f"p{level}" for level in range(2, 7)],
    "RPN.PRE_NMS_TOPK_TEST": 1000,
    "ROI_HEADS.NAME": "StandardROIHeads",
    "ROI_HEADS.IN_FEATURES": [f"p{level}" for level in range(2, 6)],
    "ROI_HEADS.SCORE_THRESH_TEST": 0.3,
    "ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "ROI_BOX_HEAD.NUM_FC": 2,
    "ROI_BOX_HEAD.POOLER_RESOLUTION": 7,
}


def build_detector(class_count: int, device: str) -> Any:
    """Return the network in evaluation mode, with random weights."""
    from detectron2.config import get_cfg
    from detectron2.modeling import build_model

    config = get_cfg()
    overrides = {**_MODEL_CONFIG, "ROI_HEADS.NUM_CLASSES": class_count, "DEVICE": device}
    for key, value in overrides.items():
        config.merge_from_list([f"MODEL.{key}", value])
    return build_model(config).eval()


class HandDetector:
    def __init__(self, path: str, device: str) -> None:
        import torch
        from detectron2.data.transforms import ResizeShortestEdge

        torch.set_num_threads(1)
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        # detectron2's own loader would run the file's code, and skip mismatched tensors.
        state = torch.load(path, map_location="cpu", weights_only=True)["model"]
        class_count = len(state["roi_heads.box_predictor.cls_score.bias"]) - 1
        self._model = build_detector(class_count, device)
        self._model.load_state_dict(
            {name: state[name] for name in state if not any(key in name for key in _OBSOLETE_KEYS)}
        )
        self._resize = ResizeShortestEdge(800, 1333)

    def detect_hands(self, images: np.ndarray) -> list[np.ndarray]:
        """Return (N, 5) rows of x0, y0, x1, y1 and a score for each RGB image."""
        import torch

        inputs = []
        for rgb in images:
            bgr = self._resize.get_transform(rgb).apply_image(rgb[..., ::-1])
            image = torch.from_numpy(bgr.astype(np.float32)).permute(2, 0, 1)
            inputs.append({"image": image, "height": rgb.shape[0], "width": rgb.shape[1]})
        with torch.no_grad():
            outputs = [output["instances"].to("cpu") for output in self._model(inputs)]
        return [
            np.column_stack([instances.pred_boxes.tensor, instances.scores])
            for instances in outputs
        ]
