"""The workflow's stages: functions from files to files, which scripts and commands call."""
