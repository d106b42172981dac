# Every table and figure of both papers, from UDIVA's released annotations (docs/papers.md).
#
#   snakemake --cores all check --configfile config/udiva.yaml
#   snakemake --cores all --configfile config/udiva.yaml

recordings: udiva # the directory of the unpacked release
papers: true
compare: [zero_velocity]

train:
  validation_metric: loss # the thesis keeps the checkpoint with the lowest validation loss

audio:
  weights: null # vggish-10086976.pth. Without it, the four audio rows of Table V are skipped.

challenge:
  distances: null # the official kit's distances.csv. Without it, they are measured on the tracks.
  face_limit: 0.25
  segments: challenge
  experiments: [short_face_own, short, seq2seq_lstm]

# Tables II to V: the official validation set, raw, sampled from 30 clusters of the training set.
# The thesis drops segments in which a hand appears from training only.
segments: {splits: [val], tasks: [talk], clusters: 30, keep_appearing_hands: true}

segment_lists:
  # Table VI and the supplement: the published segments, on the cleaned annotations.
  challenge: {method: published, annotations: released_cleaned, tasks: [talk], correct_only: true}
  # Figure 7: the settings with which the published segments were sampled.
  resampled:
    annotations: released_cleaned
    tasks: [talk]
    correct_only: true
    keep_appearing_hands: true
    fit_on: val
    clusters: 16
    inertia_curve: 19

experiments:
  # Tables II and III
  tcn: {}
  tcn_talk: {model: tcn, tasks: [talk]}
  seq2seq_lstm: &long {model: seq2seq_lstm}
  seq2seq_talk: {<<: *long, tasks: [talk]}
  seq2seq_positions: {<<: *long, offsets: false}
  short: {<<: &short {model: seq2seq_lstm, horizon: 10}, lists: [main, challenge]}

  # Table IV
  short_face: {<<: *short, parts: [face]}
  short_face_own: {<<: *short, parts: [face], inputs: own}
  short_hands: {<<: *short, parts: [hands]}
  short_hands_own: {<<: *short, parts: [hands], inputs: own}
  long_face: {<<: *long, parts: [face]}
  long_face_own: {<<: *long, parts: [face], inputs: own}
  long_hands: {<<: *long, parts: [hands]}
  long_hands_own: {<<: *long, parts: [hands], inputs: own}

  # Table V
  short_partner: {<<: *short, partner: true}
  short_metadata_v1: {<<: *short, metadata: v1}
  short_metadata_v2: {<<: *short, metadata: v2}
  short_audio_v1: {<<: *short, audio: v1}
  short_audio_v2: {<<: *short, audio: v2}
  long_partner: {<<: *long, partner: true}
  long_metadata_v1: {<<: *long, metadata: v1}
  long_metadata_v2: {<<: *long, metadata: v2}
  long_audio_v1: {<<: *long, audio: v1}
  long_audio_v2: {<<: *long, audio: v2}

  # Figures 13 and 14. On UDIVA, three epochs extend well beyond the best validation step.
  long_unstopped: &unstopped {<<: *long, early_stopping: false, max_epochs: 3, lists: []}
  short_unstopped: {<<: *unstopped, horizon: 10}
  long_metadata_v1_unstopped: {<<: *unstopped, metadata: v1}
  long_metadata_v2_unstopped: {<<: *unstopped, metadata: v2}

  # dyadcast's default model, on the same segments
  dyadnet: {lists: [main, challenge]}

  # The supplement's tables
  linear_prop: {lists: [challenge]}
  rto_mean: {lists: [challenge]}
  rto_mean_l: {lists: [challenge]}
  short_gru: &supplement {model: seq2seq_gru, horizon: 10, lists: [challenge]}
  short_tcn_lstm: {<<: *supplement, model: tcn_lstm}
  short_tcn_gru: {<<: *supplement, model: tcn_gru}
  short_tcn_mlp: {<<: *supplement, model: tcn_mlp}
  short_stgnn: {<<: *supplement, model: stgnn}
  short_transformer_t: {<<: *supplement, model: transformer_t}
  short_transformer_st: {<<: *supplement, model: transformer_st}
