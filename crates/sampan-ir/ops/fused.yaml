# Fused ops. Each is defined by its decomposition into plain ops.

- op: linear
  doc: Computes `activation(x @ weight + bias) + residual`, with `weight` shaped `[in, out]`.
  args: Tensor x, Tensor weight, Tensor? bias, Activation? activation, Tensor? residual
  accepts: float
  traits: [float32_compute, compute_intensive]
  row_operands: x, residual
  shape: linear
  decompose: linear

- op: fused_linear_top_class
  doc: >-
    The `max` and the `argmax` of `softmax(x @ weight + bias)` over the last axis. The probabilities
    are never stored.
  args: Tensor x, Tensor weight, Tensor? bias
  results: probability, index
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: fused_linear_top_class
  decompose: fused_linear_top_class

- op: fused_residual_layer_norm
  doc: Normalises `x + residual` over the last axis.
  args: Tensor x, Tensor residual, Tensor? weight, Tensor? bias, float epsilon = 1e-5
  accepts: float
  traits: [float32_compute, compute_intensive]
  row_operands: x, residual
  shape: fused_residual_layer_norm
  decompose: fused_residual_layer_norm

- op: fused_embedding_eltwise_layernorm
  doc: >-
    Looks up each of `ids` in its table, sums the rows and normalises the sum. The ids broadcast.
    `padding_idx` has one entry for each table, with -1 for none. With `return_sum`, the raw sum is
    a second result. With `offsets`, the running total of the sequence lengths, the ids are vectors
    of concatenated tokens, and the first table has no ids: it is read at each token's position in its
    sequence. With `positions` and `rows` from `plan_rows`, only those tokens are computed.
  args: >-
    Tensor[] ids, Tensor[] embs, Tensor? bias, Tensor? scale, float epsilon = 1e-5,
    int[] padding_idx = none, bool return_sum = false, Tensor? offsets, Tensor? positions,
    Tensor? rows
  results: out, sum?
  traits: [float32_compute, compute_intensive]
  host_operands: ids, positions, rows
  shape: fused_embedding
  validate: validate_fused_embedding
  decompose: fused_embedding
  backward:
    embs: fn fused_embedding
    bias: fn fused_embedding
    scale: fn fused_embedding

- op: fused_preln_embedding_eltwise_layernorm
  doc: The pre-LN form of `fused_embedding_eltwise_layernorm`, which also returns the raw sum.
  args: >-
    Tensor[] ids, Tensor[] embs, Tensor? bias, Tensor? scale, float epsilon = 1e-5,
    int[] padding_idx = none, Tensor? offsets
  results: out, sum?
  invoke: fused_embedding_eltwise_layernorm(ids, embs, bias, scale, epsilon, padding_idx, true, offsets)

- op: sequence_positions
  doc: The position of each concatenated token in its sequence, given the running total of the lengths.
  args: Tensor offsets
  traits: [float32_compute, compute_intensive, host_only]
  shape: sequence_positions
  kernel: sequence_positions

- op: scaled_dot_product_attention
  doc: >-
    Attention over `[batch, length, heads, width]` tensors. The mask is added to the scores or, if
    it is bool, is true where a key may be attended. `scale` defaults to `1 / sqrt(width)`.
  args: >-
    Tensor query, Tensor key, Tensor value, Tensor? attn_mask, float dropout_p = 0.0,
    bool is_causal = false, bool training = true, float? scale
  accepts: float
  traits: [float32_compute, compute_intensive]
  host_operands: attn_mask
  shape: scaled_dot_product_attention
  decompose: scaled_dot_product_attention

- op: self_attention
  doc: >-
    The middle of `fused_attention`. The last axis of `qkv` has the queries, keys and values of all
    heads, and the float mask is added to the scores. Weights are dropped only with a `seed`.
  args: >-
    Tensor qkv, Scalar num_heads, Tensor? attn_mask, float? scale, float dropout_rate = 0.0,
    Scalar? seed, Tensor? keys, Tensor? positions, Tensor? rows
  accepts: float
  traits: [float32_compute, compute_intensive]
  host_operands: attn_mask, keys, positions, rows
  shape: self_attention
  decompose: self_attention
  backward:
    qkv: self_attention_grad(qkv, grad, num_heads, attn_mask, scale, dropout_rate, seed, keys, positions, rows)

- op: fused_attention
  doc: >-
    A whole self-attention block with one layer norm, before it or after the residual.
    `qkv_weight` is `[3, heads, width, hidden]` or, with `transpose_qkv_wb`, `[hidden, 3 * heads *
    width]`. A float mask is added to the scores, and any other is true where a key may be attended.
    With `cache_kv`, shaped `[2, batch, heads, length, width]`, the longer cache is a second result.
    With `keys` and `rows` from `plan_rows`, `x` is unpadded and the result has the rows at `positions`.
  args: >-
    Tensor x, Tensor qkv_weight, Tensor linear_weight, bool pre_layer_norm = false,
    Tensor? pre_ln_scale, Tensor? pre_ln_bias, Tensor? ln_scale, Tensor? ln_bias,
    float pre_ln_epsilon = 1e-5, Tensor? qkv_bias, Tensor? linear_bias, Tensor? cache_kv,
    Tensor? attn_mask, float dropout_rate = 0.5, float attn_dropout_rate = 0.5,
    float ln_epsilon = 1e-5, bool training = true, DropoutMode mode = upscale_in_train,
    int ring_id = -1, bool add_residual = true, int num_heads = -1, bool transpose_qkv_wb = false,
    Scalar? seed, float? scale, Tensor? keys, Tensor? positions, Tensor? rows
  results: out, cache_kv_out?
  accepts: float
  traits: [float32_compute, compute_intensive]
  host_operands: attn_mask, keys, positions, rows
  shape: fused_attention
  decompose: fused_attention

- op: fused_multi_head_attention
  doc: The name that Paddle's Python interface gives to `fused_attention`. A `seed` fixes the masks.
  args: >-
    Tensor x, Tensor qkv_weight, Tensor linear_weight, bool pre_layer_norm = false,
    Tensor? pre_ln_scale, Tensor? pre_ln_bias, Tensor? ln_scale, Tensor? ln_bias,
    float pre_ln_epsilon = 1e-5, Tensor? qkv_bias, Tensor? linear_bias, Tensor? cache_kv,
    Tensor? attn_mask, float dropout_rate = 0.5, float attn_dropout_rate = 0.5,
    float ln_epsilon = 1e-5, bool training = true, DropoutMode mode = upscale_in_train,
    int ring_id = -1, bool add_residual = true, int num_heads = -1, bool transpose_qkv_wb = false,
    Scalar? seed
  results: out, cache_kv_out?
  invoke: fused_attention

- op: fused_feedforward
  doc: >-
    A whole feed-forward block with one layer norm: `ln1` before it with `pre_layer_norm`, and
    otherwise `ln2` after the residual. A `seed` fixes the dropout masks.
  args: >-
    Tensor x, Tensor linear1_weight, Tensor linear2_weight, Tensor? linear1_bias,
    Tensor? linear2_bias, Tensor? ln1_scale, Tensor? ln1_bias, Tensor? ln2_scale, Tensor? ln2_bias,
    float dropout1_rate = 0.5, float dropout2_rate = 0.5, Activation activation = relu,
    float ln1_epsilon = 1e-5, float ln2_epsilon = 1e-5, bool pre_layer_norm = false,
    bool training = true, DropoutMode mode = upscale_in_train, int ring_id = -1,
    bool add_residual = true, Scalar? seed
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: fused_feedforward
  decompose: fused_feedforward

- op: fused_attention_block
  doc: >-
    `fused_attention` without dropout or a cache, which is the form that passes and kernels handle. `rotary` is
    `[length, width]`, the cosines and then the sines that rotate the halves of each query and key. No key
    further away than `window` is attended. The relative tables have an entry for each `key - query + length`:
    `relative_bias` is `[heads, 2 * length]`, and the `[2 * length, heads * width]` rows of `relative_keys` and
    `relative_queries` multiply the query and the key. With any of these, a fully masked query gives zeros.
  args: >-
    Tensor x, Tensor qkv_weight, Tensor linear_weight, bool pre_layer_norm = false,
    Tensor? norm_scale, Tensor? norm_bias, float epsilon = 1e-5, Tensor? qkv_bias,
    Tensor? linear_bias, Tensor? attn_mask, bool add_residual = true, int num_heads = -1,
    bool transpose_qkv_wb = false, float? scale, Tensor? keys, Tensor? positions, Tensor? rows,
    bool has_norm = true, Tensor? rotary, int window = -1, Tensor? relative_bias, Tensor? relative_keys,
    Tensor? relative_queries
  reported_as: fused_attention
  accepts: float
  traits: [float32_compute, compute_intensive]
  host_operands: attn_mask, keys, positions, rows
  shape: fused_attention_block
  decompose: fused_attention_block

- op: fused_feedforward_block
  doc: >-
    `fused_feedforward` without dropout, which is the form that passes and kernels handle. If it is `gated`, the
    activation of the first half of the hidden layer multiplies the second half.
  args: >-
    Tensor x, Tensor linear1_weight, Tensor linear2_weight, Tensor? linear1_bias,
    Tensor? linear2_bias, Tensor? norm_scale, Tensor? norm_bias, Activation activation = relu,
    float epsilon = 1e-5, bool pre_layer_norm = false, bool add_residual = true, bool gated = false
  reported_as: fused_feedforward
  accepts: float
  traits: [float32_compute, compute_intensive]
  row_operands: x
  shape: fused_feedforward_block
  decompose: fused_feedforward_block

- op: fused_elementwise
  doc: Applies `body`, a program over 0-D tensors, to each element of the broadcast inputs.
  args: Tensor[] inputs, Region body
  shape: fused_elementwise
  decompose: fused_elementwise
