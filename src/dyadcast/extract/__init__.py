"""Extraction of landmarks from video frames."""
