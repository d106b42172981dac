"""Readers of other tools' keypoint files. `formats` selects the reader for a source."""
