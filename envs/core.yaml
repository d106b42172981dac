# For --sdm conda. dyadcast is not on PyPI, so it is installed from the checkout at DYADCAST_HOME.
channels: [conda-forge]
dependencies:
  - python=3.14
  - immutables # required by Snakemake; PyPI has no wheel for Python 3.14
  - pip
  - pip:
      - --constraint ${DYADCAST_HOME}/constraints.txt
      - --editable ${DYADCAST_HOME}
