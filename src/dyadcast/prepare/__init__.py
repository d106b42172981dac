"""Preparing a study: drafting a sheet from a directory of videos, and synchronising them."""
