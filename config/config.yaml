# docs/config.md lists every key with its default.

# `demo`, or a sheet with one row per person and recording (docs/inputs.md).
recordings: demo

# The experiments to run.
compare: [zero_velocity, damped_velocity, dyadnet]
