# Every unimodal model on a CPU. The papers' models have 1/8 width and train for up to ten minutes.
#
#   snakemake --cores all scores --configfile config/cpu.yaml --config recordings=study.tsv

compare:
  - dyadnet
  - damped_velocity
  - linear_ar
  - gaussian
  - linear_prop
  - rto_mean
  - rto_mean_l
  - seq2seq_lstm
  - seq2seq_gru
  - tcn
  - tcn_lstm
  - tcn_gru
  - tcn_mlp
  - stgnn
  - transformer_t
  - transformer_st

segments: {method: stride, stride: 5}

train: {max_minutes: 10}

experiments:
  dyadnet: {max_minutes: null}
  seq2seq_lstm: &narrow
    {width: 0.125, batch_size: 32, learning_rate: 0.0005, validate_every: 50, val_stride: 10}
  tcn: *narrow
  # The supplement trains its models short-term.
  seq2seq_gru: &short {<<: *narrow, horizon: 10}
  tcn_lstm: *short
  tcn_gru: *short
  tcn_mlp: *short
  stgnn: *short
  transformer_t: *short
  transformer_st: *short
