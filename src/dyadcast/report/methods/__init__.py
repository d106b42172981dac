"""The methods paragraph, which is derived from the records of the run's results."""
