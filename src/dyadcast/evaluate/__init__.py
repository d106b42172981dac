"""Score forecasts against the truth."""
