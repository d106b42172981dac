# For the back end metrabs. Set extract.interpreters to this environment's Python.
channels: [conda-forge]
dependencies:
  - python=3.14
  - pip
  - pip:
      - tensorflow==2.22.1 # for an NVIDIA GPU, tensorflow[and-cuda]
      - numpy==2.5.5 # tensorflow 2.22.1 fails on import with numpy 2.6
