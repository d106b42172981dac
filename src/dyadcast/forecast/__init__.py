"""Forecasters: their interface, the baselines, the models and their trainer."""
