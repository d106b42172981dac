# The papers' tables. A row is its labels, the experiment and part that reproduce it, and the
# published values: Barquero (2021) for the Roman numerals, and the supplement to Barquero et al.
# (2022) for the rest. config/udiva.yaml defines the experiments.

table_1:
  caption: >-
    Thesis, Table I: quality labels, as percentages of frames. Inferred: in the release, correct is
    a cleaned file's valid flag, and the fixes are its differences from the raw file.
  columns: [correct, mild, severe, switched, fixed_visibility, interpolated]
  rows:
    - [val, face, [99.3, 0.6, 0.1]]
    - [val, body, [98.1, 1.9, 0.0]]
    - [val, left_hand, [88.9, 7.2, 3.9, 0.4, 2.6, 6.6]]
    - [val, right_hand, [90.1, 5.4, 4.5, 0.4, 2.0, 6.9]]
    - [test, face, [99.7, 0.2, 0.1]]
    - [test, body, [97.2, 2.7, 0.1]]
    - [test, left_hand, [87.0, 8.0, 5.0, 0.2, 1.6, 7.1]]
    - [test, right_hand, [82.3, 9.7, 8.0, 0.2, 3.4, 7.0]]

table_2:
  caption: >-
    Thesis, Table II: architecture, training tasks and input. Inferred: the segments are of Talk
    alone, the TCN's dense layers, and delta as each frame's norm summed over the frames.
  labels: [architecture, tasks, input]
  columns: &thesis [mpjpe, st, mt, lt, fde, delta]
  rows:
    - [[Zero velocity, "", ""], zero_velocity, all, &still [24.56, 9.61, 23.95, 32.75, 35.33, 0.00]]
    - [[TCN, Talk, positions and offsets], tcn_talk, all, [25.22, 10.24, 24.79, 33.23, 35.45, 70.13]]
    - [[TCN, all, positions and offsets], tcn, all, [25.45, 10.29, 25.00, 33.57, 35.72, 66.63]]
    - [[Seq2seq, Talk, positions and offsets], seq2seq_talk, all, [24.78, 9.69, 24.19, 33.03, 35.50, 40.92]]
    - [[Seq2seq, all, positions and offsets], seq2seq_lstm, all, &long [24.19, 9.53, 23.62, 32.19, 34.62, 38.62]]
    - [[Seq2seq, all, positions], seq2seq_positions, all, [24.27, 9.71, 23.85, 32.07, 34.37, 36.93]]

table_3:
  caption: >-
    Thesis, Table III: short-term against long-term training, per part. Inferred: a short-term
    model's decoder simply runs on to 50 frames.
  labels: [model, part]
  columns: *thesis
  rows:
    - [[Zero velocity, all], zero_velocity, all, *still]
    - [[Zero velocity, face], zero_velocity, face, [17.86, 6.08, 17.19, 24.40, 26.11, 0.00]]
    - [[Zero velocity, body], zero_velocity, body, [10.50, 3.85, 10.12, 14.21, 15.42, 0.00]]
    - [[Zero velocity, hands], zero_velocity, hands, [37.75, 15.88, 37.79, 49.37, 53.01, 0.00]]
    - [[Short-term, all], short, all, &short [25.04, 9.11, 23.74, 34.42, 38.12, 59.08]]
    - [[Short-term, face], short, face, [18.04, 5.73, 16.98, 25.25, 27.62, 20.19]]
    - [[Short-term, body], short, body, [10.92, 3.75, 10.17, 15.24, 17.10, 11.06]]
    - [[Short-term, hands], short, hands, [38.63, 15.05, 37.62, 52.36, 57.99, 52.83]]
    - [[Long-term, all], seq2seq_lstm, all, *long]
    - [[Long-term, face], seq2seq_lstm, face, [17.56, 6.04, 16.98, 23.90, 25.62, 17.62]]
    - [[Long-term, body], seq2seq_lstm, body, [10.60, 3.85, 10.20, 14.36, 15.61, 8.00]]
    - [[Long-term, hands], seq2seq_lstm, hands, [37.02, 15.72, 37.08, 48.32, 51.56, 32.56]]

table_4:
  caption: >-
    Thesis, Table IV: experts for one part. Inferred: while an expert with full input decodes, the
    other parts stand still.
  labels: [part, training, input, goal]
  columns: [mpjpe, st, mt, lt, fde]
  rows:
    - [[face, short-term, full, full], short, face, [18.04, 5.73, 16.98, 25.25, 27.62]]
    - [[face, short-term, full, face], short_face, face, [18.16, 5.32, 16.40, 26.33, 30.46]]
    - [[face, short-term, face, face], short_face_own, face, [17.25, 5.28, 16.00, 24.50, 28.03]]
    - [[face, long-term, full, full], seq2seq_lstm, face, [17.56, 6.04, 16.98, 23.90, 25.62]]
    - [[face, long-term, full, face], long_face, face, [16.79, 5.71, 16.25, 22.88, 24.33]]
    - [[face, long-term, face, face], long_face_own, face, [16.69, 5.65, 16.28, 22.64, 24.08]]
    - [[hands, short-term, full, full], short, hands, [38.63, 15.05, 37.62, 52.36, 57.99]]
    - [[hands, short-term, full, hands], short_hands, hands, [37.55, 15.17, 37.18, 49.91, 54.25]]
    - [[hands, short-term, hands, hands], short_hands_own, hands, [37.46, 15.20, 37.02, 49.76, 53.59]]
    - [[hands, long-term, full, full], seq2seq_lstm, hands, [37.02, 15.72, 37.08, 48.32, 51.56]]
    - [[hands, long-term, full, hands], long_hands, hands, [36.91, 15.72, 37.06, 48.13, 51.50]]
    - [[hands, long-term, hands, hands], long_hands_own, hands, [36.94, 15.82, 37.08, 48.10, 51.46]]

table_5:
  caption: >-
    Thesis, Table V: fusion. Inferred: fatigue and the task complete the metadata, the partner
    passes through the same encoder, and the audio is VGGish after its ReLU and without PCA.
  labels: [training, fused]
  columns: *thesis
  rows:
    - [[short-term, nothing], short, all, *short]
    - [[short-term, partner], short_partner, all, [25.02, 9.18, 23.84, 34.22, 37.57, 58.44]]
    - [[short-term, metadata v1], short_metadata_v1, all, [24.99, 9.14, 23.76, 34.25, 37.60, 60.03]]
    - [[short-term, metadata v2], short_metadata_v2, all, [24.59, 9.21, 23.62, 33.34, 36.29, 50.80]]
    - [[short-term, audio v1], short_audio_v1, all, [24.16, 9.13, 23.39, 32.55, 35.29, 50.33]]
    - [[short-term, audio v2], short_audio_v2, all, [24.70, 9.17, 23.73, 33.55, 36.55, 56.56]]
    - [[long-term, nothing], seq2seq_lstm, all, *long]
    - [[long-term, partner], long_partner, all, [24.13, 9.54, 23.64, 32.01, 34.30, 37.25]]
    - [[long-term, metadata v1], long_metadata_v1, all, [24.16, 9.56, 23.66, 32.06, 34.50, 36.37]]
    - [[long-term, metadata v2], long_metadata_v2, all, [24.02, 9.53, 23.54, 31.84, 34.14, 36.45]]
    - [[long-term, audio v1], long_audio_v1, all, [24.23, 9.54, 23.69, 32.20, 34.62, 41.12]]
    - [[long-term, audio v2], long_audio_v2, all, [24.15, 9.54, 23.64, 32.05, 34.28, 38.77]]

table_6:
  caption: >-
    Thesis, Table VI: the challenge's scores, with the frames forecast before freezing the face,
    body and hands chosen on val. Inferred: how the files' flags map to the truth, and rounding
    to whole pixels.
  columns: [val_face, val_body, val_hands, test_face, test_body, test_hands]
  rows:
    - [Zero velocity, zero_velocity, "", [0.2917, 0.8593, 0.3950, 0.3458, 0.8897, 0.5392]]
    - [Short-term face expert, short_face_own, 10-0-0, [0.3037, null, null, 0.3525]]
    - [Short-term, short, 7-4-2, [0.2960, 0.8598, 0.3956, 0.3465, 0.8898, 0.5399]]
    - [Long-term, seq2seq_lstm, 5-5-0, [0.2924, 0.8594, 0.3950, 0.3457, 0.8896, 0.5392]]
    - [Ensemble, ensemble, 10-4-2, [0.3037, 0.8598, 0.3956, 0.3525, 0.8898, 0.5399]]

# The supplement's three tables share their rows, and have a list of values each.
supplement:
  caption: >-
    Supplement, Table {number}: short-term models, {part}. Inferred: the challenge's cleaned
    test segments, the intervals 1-10, 11-25 and 26-50, delta as the mean absolute step per coordinate,
    the baselines, and the thesis's optimiser.
  parts: [face, body, hands]
  columns: [mpjpe, st, mt_2022, lt_2022, fde, step, step_st, step_mt, step_lt]
  rows:
    - - Ground truth
      - ground_truth
      - [null, null, null, null, null, 0.65, 0.62, 0.66, 0.67]
      - [null, null, null, null, null, 0.31, 0.29, 0.32, 0.31]
      - [null, null, null, null, null, 1.33, 1.28, 1.31, 1.36]
    - - Zero velocity
      - zero_velocity
      - [13.29, 4.35, 11.99, 17.65, 18.80, 0.00, 0.00, 0.00, 0.00]
      - [5.82, 2.07, 5.20, 7.69, 8.42, 0.00, 0.00, 0.00, 0.00]
      - [25.87, 9.04, 20.37, 31.98, 34.51, 0.00, 0.00, 0.00, 0.00]
    - - LinearProp
      - linear_prop
      - [25.41, 4.67, 18.48, 37.86, 48.22, 0.54, 0.54, 0.54, 0.54]
      - [10.73, 2.82, 8.27, 15.37, 19.00, 0.18, 0.18, 0.18, 0.18]
      - [55.00, 12.20, 38.94, 77.91, 97.87, 0.95, 0.95, 0.95, 0.95]
    - - RTOMean
      - rto_mean
      - [13.63, 4.68, 12.41, 17.95, 19.29, 0.16, 0.16, 0.16, 0.16]
      - [6.28, 2.22, 5.52, 8.37, 9.32, 0.04, 0.04, 0.04, 0.04]
      - [28.81, 9.78, 22.49, 36.29, 39.32, 0.26, 0.26, 0.26, 0.26]
    - - RTOMean_L
      - rto_mean_l
      - [13.58, 4.67, 12.37, 17.86, 19.15, 0.17, 0.17, 0.17, 0.17]
      - [6.41, 2.30, 5.61, 8.54, 9.52, 0.08, 0.08, 0.08, 0.08]
      - [28.81, 9.81, 22.51, 36.28, 39.37, 0.29, 0.29, 0.29, 0.29]
    - - Seq2seq with LSTM
      - short
      - [13.05, 4.22, 11.87, 17.30, 18.43, 0.05, 0.10, 0.04, 0.04]
      - [5.83, 2.04, 5.23, 7.72, 8.41, 0.02, 0.06, 0.01, 0.01]
      - [25.40, 8.61, 20.23, 31.31, 33.43, 0.10, 0.30, 0.07, 0.05]
    - - Seq2seq with GRU
      - short_gru
      - [12.85, 4.14, 11.68, 17.04, 18.19, 0.06, 0.11, 0.04, 0.05]
      - [5.80, 1.99, 5.17, 7.70, 8.41, 0.03, 0.06, 0.02, 0.02]
      - [25.82, 8.65, 20.45, 31.99, 34.59, 0.14, 0.35, 0.10, 0.09]
    - - TCN with LSTM
      - short_tcn_lstm
      - [13.14, 3.85, 11.63, 17.76, 19.78, 0.12, 0.15, 0.07, 0.15]
      - [6.01, 1.99, 5.12, 8.16, 9.61, 0.06, 0.07, 0.03, 0.08]
      - [25.83, 8.45, 19.97, 32.36, 36.32, 0.18, 0.37, 0.08, 0.18]
    - - TCN with GRU
      - short_tcn_gru
      - [13.14, 3.84, 11.52, 17.82, 20.15, 0.13, 0.18, 0.07, 0.15]
      - [6.01, 1.98, 5.14, 8.15, 9.60, 0.07, 0.08, 0.03, 0.09]
      - [26.31, 8.28, 19.95, 33.36, 38.21, 0.24, 0.38, 0.13, 0.27]
    - - TCN with MLP
      - short_tcn_mlp
      - [13.05, 4.04, 11.76, 17.42, 18.75, 0.06, 0.12, 0.05, 0.05]
      - [5.81, 2.01, 5.17, 7.71, 8.45, 0.03, 0.06, 0.02, 0.02]
      - [25.69, 8.53, 20.18, 31.95, 34.60, 0.13, 0.32, 0.08, 0.09]
    - - STGNN
      - short_stgnn
      - [12.75, 3.65, 11.42, 17.19, 18.65, 0.14, 0.21, 0.13, 0.12]
      - [5.85, 1.99, 5.16, 7.80, 8.64, 0.04, 0.07, 0.03, 0.04]
      - [26.51, 8.36, 20.53, 33.45, 36.89, 0.19, 0.38, 0.15, 0.15]
    - - Transformer_T
      - short_transformer_t
      - [12.77, 3.74, 11.33, 17.25, 19.08, 0.12, 0.21, 0.09, 0.10]
      - [5.80, 2.02, 5.11, 7.72, 8.55, 0.04, 0.09, 0.03, 0.03]
      - [25.13, 8.37, 19.78, 31.14, 33.43, 0.15, 0.45, 0.09, 0.08]
    - - Transformer_ST
      - short_transformer_st
      - [12.70, 3.68, 11.35, 17.12, 18.58, 0.10, 0.20, 0.09, 0.07]
      - [5.78, 1.99, 5.13, 7.68, 8.34, 0.03, 0.09, 0.02, 0.01]
      - [25.15, 8.16, 19.81, 31.24, 33.15, 0.12, 0.40, 0.08, 0.04]
