# See docs/cluster.md. profiles/default applies as well, and its keys win over these.
executor: slurm
jobs: 200
# The most that one job asks for, and what the small steps take on the login node.
cores: 16
local-cores: 2
# Each attempt gets more memory and time.
retries: 3
latency-wait: 60
# sacct, the default, never answers on a cluster without accounting.
slurm-status-command: squeue
# Snakemake starts a timer of this period for every finished job. Short ones keep a core busy.
max-jobs-per-timespan: 600/20s
# The command then survives quotes and spaces in ids, and has no limit on its length.
slurm-pass-command-as-script: true
