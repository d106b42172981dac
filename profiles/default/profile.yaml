# dyadcast's records decide what is due, and it tells Snakemake through the date of the plan file.
rerun-triggers: [mtime]
ignore-incomplete: true
# dyadcast locks the results with a lock that cannot outlive a kill.
nolock: true
logger: dyadcast
# One bad video does not hold up the others.
keep-going: true
# The default solves an integer program after every job, which takes longer than many jobs do.
scheduler: greedy
# It weighs every job that is ready, each time that one ends.
scheduler-subsample: 100
# On one machine, the jobs that need a GPU take turns. With more GPUs, pass --resources gpu=N.
resources:
  gpu: 1
