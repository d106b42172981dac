"""Tracks in other tools' formats, and as videos."""
