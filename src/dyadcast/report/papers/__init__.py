"""The papers' tables and figures, for this run's data."""
