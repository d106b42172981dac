"""Boxes, the assumed camera and optical flow."""
