# Recurrent layers, and Paddle 1's ops on concatenated sequences. For those, `offsets` is the
# running total of the lengths, from 0.

- op: rnn
  doc: >-
    Recurrent layers over `[steps, batch, width]`. `weight_list` has the input and hidden weights of
    each layer and direction, and then their biases. `pre_state` is the hidden state and, for an LSTM,
    the cell's. The results are the output and the last of each.
  args: >-
    Tensor x, Tensor[] pre_state, Tensor[] weight_list, Tensor? sequence_length, Cell mode = LSTM,
    int num_layers = 1, bool is_bidirec = false
  results: out[]
  accepts: float
  compose: rnn

- op: sequence_gru
  doc: Paddle 1's GRU. `x` is already projected to the update gate, the reset gate and the candidate.
  args: >-
    Tensor x, Tensor offsets, Tensor weight, Tensor? bias, Tensor? h0, bool is_reverse = false,
    Activation gate_activation = sigmoid, Activation activation = tanh, bool origin_mode = false
  accepts: float
  compose: sequence_gru

- op: sequence_lstm
  doc: >-
    Paddle 1's LSTM. `x` is already projected to the candidate and the input, forget and output gates.
    With `use_peepholes`, their three weights follow the bias.
  args: >-
    Tensor x, Tensor offsets, Tensor weight, Tensor bias, Tensor? h0, Tensor? c0,
    bool use_peepholes = true, bool is_reverse = false, Activation gate_activation = sigmoid,
    Activation cell_activation = tanh, Activation candidate_activation = tanh
  accepts: float
  compose: sequence_lstm

- op: sequence_pool
  doc: One row for each sequence, or `pad_value` for an empty one.
  args: Tensor x, Tensor offsets, SequencePoolType pooltype = AVERAGE, float pad_value = 0.0
  accepts: float
  compose: sequence_pool

- op: sequence_reverse
  doc: Reverses each sequence.
  args: Tensor x, Tensor offsets
  compose: sequence_reverse

- op: sequence_softmax
  doc: The softmax of each sequence of single numbers.
  args: Tensor x, Tensor offsets
  accepts: float
  compose: sequence_softmax

- op: sequence_conv
  doc: Multiplies `filter` with a window of rows around each row, with zeros outside its sequence.
  args: Tensor x, Tensor offsets, Tensor filter, int context_length, int context_start
  accepts: float
  compose: sequence_conv

- op: crf_decoding
  doc: The best tag of each row. The rows of `transition` score the first tag, the last, and each step.
  args: Tensor emission, Tensor offsets, Tensor transition
  accepts: float
  compose: crf_decoding

- op: gather_tree
  doc: Follows `parents` back from the last step of a beam search, over `[steps, batch, beams]`.
  args: Tensor ids, Tensor parents
  accepts: integral
  compose: gather_tree(ids, parents)

- op: ctc_align
  doc: Drops the blanks, and with `merge_repeated` the repeats, of each padded row. It also gives their lengths.
  args: >-
    Tensor input, Tensor input_length, int blank = 0, bool merge_repeated = true,
    int padding_value = 0
  results: out, out_length
  accepts: integral
  compose: ctc_align

- op: edit_distance
  doc: The Levenshtein distance between padded rows. If `normalized`, it is divided by `label_length`.
  args: Tensor input, Tensor label, Tensor input_length, Tensor label_length, bool normalized = true
  accepts: integral
  compose: edit_distance

- op: ctc_loss
  doc: The CTC loss of each sequence, from `logits` of `[steps, batch, classes]` and padded `labels`.
  args: Tensor logits, Tensor labels, Tensor input_lengths, Tensor label_lengths, int blank = 0
  accepts: float
  compose: ctc_loss

- op: rnnt_loss
  doc: The transducer loss of each sequence, from log probabilities of `[batch, steps, labels + 1, classes]`.
  args: Tensor input, Tensor labels, Tensor input_lengths, Tensor label_lengths, int blank = 0
  accepts: float
  compose: rnnt_loss
