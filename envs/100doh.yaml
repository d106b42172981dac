# For the back end 100doh. Set extract.interpreters to this environment's Python.
# conda selects the CUDA build if it detects a driver.
channels: [conda-forge]
dependencies:
  - python=3.13 # the latest version that detectron2 has a build for
  - detectron2=0.6
