"""Runs a study's tasks under Snakemake: cache keys, jobs, locks, records and progress."""
