# The papers' tables for another corpus. Pass it after udiva.yaml, to reset the UDIVA-specific keys:
#
#   snakemake --cores all --configfile config/udiva.yaml config/own-corpus.yaml \
#     --config recordings=study.tsv

segments: {splits: [val, test], tasks: null}

segment_lists:
  challenge: {method: clusters, annotations: null, tasks: null, correct_only: false, clusters: 16}
  resampled: {annotations: null, tasks: null, correct_only: false, fit_on: train}
