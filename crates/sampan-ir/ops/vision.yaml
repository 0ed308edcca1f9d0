# Ops on images. Their kernels work on `[batch, height, width, channels]`. The ops that take a
# `data_format` are built from those and from transposes, which one pass then cancels.

- op: conv2d
  doc: >-
    Convolves images with a `weight` of `[outputs, channels / groups, height, width]`. `padding` has
    one number for all sides, one for each axis, or one for each side.
  args: >-
    Tensor x, Tensor weight, Tensor? bias, int[] stride = 1, int[] padding = 0, int[] dilation = 1,
    int groups = 1, Layout data_format = NCHW, Padding padding_algorithm = EXPLICIT
  accepts: float
  compose: conv2d

- op: conv2d_transpose
  doc: The transpose of `conv2d`, with a `weight` of `[channels, outputs / groups, height, width]`.
  args: >-
    Tensor x, Tensor weight, Tensor? bias, int[] stride = 1, int[] padding = 0,
    int[] output_padding = 0, int[] dilation = 1, int groups = 1, IntArray? output_size,
    Layout data_format = NCHW, Padding padding_algorithm = EXPLICIT
  accepts: float
  compose: conv2d_transpose

- op: fused_conv2d
  doc: >-
    Computes `scale * activation(convolution + bias + residual) + shift` on channels-last images,
    with a `weight` of `[height, width, channels / groups, outputs]`. `padding` is top, bottom, left
    and right, unless `same` asks for as much as keeps every pixel. `gate`, shaped `[batch, 1, 1,
    channels]`, first multiplies `x`.
  args: >-
    Tensor x, Tensor weight, Tensor? bias, int[] stride = [1, 1], int[] padding = [0, 0, 0, 0],
    int[] dilation = [1, 1], int groups = 1, bool same = false, Tensor? residual,
    Activation? activation, Tensor? scale, Tensor? shift, Tensor? gate
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: fused_conv2d
  decompose: fused_conv2d

- op: quantized_conv2d
  doc: >-
    A `fused_conv2d` of one group whose input, after the gate, is multiplied by `multiplier`, rounded and
    limited to `range`, within int8. If each output's weights are multiples of one step, also within int8,
    it multiplies those integers.
  args: >-
    Tensor x, Tensor weight, Tensor multiplier, int[] range = [-128, 127], bool rounds_half_away = false,
    Tensor? bias, int[] stride = [1, 1], int[] padding = [0, 0, 0, 0], int[] dilation = [1, 1],
    bool same = false, Tensor? residual, Activation? activation, Tensor? scale, Tensor? shift,
    Tensor? gate
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: quantized_conv2d
  decompose: quantized_conv2d

- op: fused_separable_conv2d
  doc: >-
    A depthwise `fused_conv2d` and then a pointwise one. The image between them is made a few rows at
    a time, so it never leaves the cache.
  args: >-
    Tensor x, Tensor depthwise_weight, Tensor weight, int groups, Tensor? depthwise_bias,
    int[] stride = [1, 1], int[] padding = [0, 0, 0, 0], int[] dilation = [1, 1], bool same = false,
    Activation? depthwise_activation, Tensor? depthwise_scale, Tensor? depthwise_shift, Tensor? bias,
    Tensor? residual, Activation? activation, Tensor? scale, Tensor? shift
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: fused_separable_conv2d
  decompose: fused_separable_conv2d

- op: fused_conv_feedforward
  doc: >-
    Two pointwise convolutions of channels-last images, with `activation` between them. Their input
    is `x` after a depthwise convolution, or times `gate`, and `adds_input` adds it to the result.
    The images in between are made a few rows at a time, so they never leave the cache.
  args: >-
    Tensor x, Tensor expansion_weight, Tensor weight, Activation activation, Tensor? expansion_bias,
    Tensor? bias, bool adds_input = false, Tensor? gate, Tensor? depthwise_weight,
    Tensor? depthwise_bias, int groups = 1, int[] stride = [1, 1], int[] padding = [0, 0, 0, 0],
    int[] dilation = [1, 1], bool same = false
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: fused_conv_feedforward
  decompose: fused_conv_feedforward

- op: pool2d
  doc: >-
    The maximum or the average of each window. An `exclusive` average leaves the padding out. With
    `adaptive`, `kernel_size` is the size of the result, and the windows are spread to cover `x`.
  args: >-
    Tensor x, int[] kernel_size, int[] stride = none, int[] padding = 0, bool ceil_mode = false,
    bool exclusive = true, Layout data_format = NCHW, Pooling pooling_type = max,
    bool adaptive = false, Padding padding_algorithm = EXPLICIT
  accepts: float
  compose: pool2d

- op: max_pool2d
  doc: The maximum of each window.
  args: Tensor x, int[] kernel_size, int[] stride = none, int[] padding = 0, bool ceil_mode = false
  invoke: pool2d

- op: avg_pool2d
  doc: The average of each window.
  args: >-
    Tensor x, int[] kernel_size, int[] stride = none, int[] padding = 0, bool ceil_mode = false,
    bool exclusive = true
  invoke: pool2d(x, kernel_size, stride, padding, ceil_mode, exclusive, 'NCHW', 'avg')

- op: adaptive_avg_pool2d
  doc: The averages of as many windows as `output_size` says.
  args: Tensor x, int[] output_size, Layout data_format = NCHW
  invoke: pool2d(x, output_size, none, 0, false, true, data_format, 'avg', true)

- op: pool_windows
  doc: The form of `pool2d` that has a kernel, on channels-last images and with every size listed.
  args: >-
    Tensor x, Pooling pooling_type, int[] kernel_size, int[] stride = [1, 1],
    int[] padding = [0, 0, 0, 0], bool same = false, bool ceil_mode = false, bool exclusive = true,
    bool adaptive = false
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: pool_windows
  kernel: pool_windows

- op: depth_to_space
  doc: Spreads each channels-last pixel over a block of pixels, which its channels list in turn.
  args: Tensor x, int[] block
  traits: [float32_compute, compute_intensive]
  shape: depth_to_space
  decompose: depth_to_space

- op: pixel_shuffle
  doc: Trades channels for a height and width that are `upscale_factor` times as large.
  args: Tensor x, int upscale_factor, Layout data_format = NCHW
  compose: pixel_shuffle

- op: channel_shuffle
  doc: Deals the channels of `groups` equal groups out in turn.
  args: Tensor x, int groups, Layout data_format = NCHW
  compose: channel_shuffle

- op: batch_norm
  doc: Normalises each channel with stored statistics, as at inference.
  args: >-
    Tensor x, Tensor running_mean, Tensor running_var, Tensor? weight, Tensor? bias,
    float epsilon = 1e-5, Layout data_format = NCHW
  accepts: float
  compose: batch_norm

- op: group_norm
  doc: Normalises each group of channels of each sample. With no groups, each channel is one.
  args: >-
    Tensor x, int? num_groups, float epsilon = 1e-5, Tensor? weight, Tensor? bias,
    Layout data_format = NCHW
  accepts: float
  compose: group_norm

- op: prelu
  doc: Multiplies negative elements by `weight`, which is one number, one for each channel, or a whole sample.
  args: Tensor x, Tensor weight, Layout data_format = NCHW
  accepts: float
  compose: prelu

- op: interpolate
  doc: Resizes the axes other than the batch and the channels, to `size` or by `scale_factor`.
  args: >-
    Tensor x, IntArray? size, Tensor? scale_factor, Sampling mode = nearest,
    bool align_corners = false, int align_mode = 0, Layout data_format = NCHW, bool antialias = false
  compose: interpolate

- op: grid_sample
  doc: Reads images or volumes at the points of `grid`, whose last axis holds x, y and any z from -1 to 1.
  args: >-
    Tensor x, Tensor grid, Sampling mode = bilinear, Border padding_mode = zeros,
    bool align_corners = true
  accepts: float
  compose: grid_sample

- op: affine_grid
  doc: The `grid` for `grid_sample` that applies the affine maps `theta` to a tensor of `out_shape`.
  args: Tensor theta, IntArray out_shape, bool align_corners = true
  accepts: float
  compose: affine_grid

- op: conv3d
  doc: Like `conv2d`, with a depth before the height and the width.
  args: >-
    Tensor x, Tensor weight, Tensor? bias, int[] stride = 1, int[] padding = 0, int[] dilation = 1,
    int groups = 1, Layout data_format = NCDHW, Padding padding_algorithm = EXPLICIT
  accepts: float
  compose: conv3d

- op: conv3d_transpose
  doc: The transpose of `conv3d`.
  args: >-
    Tensor x, Tensor weight, Tensor? bias, int[] stride = 1, int[] padding = 0,
    int[] output_padding = 0, int[] dilation = 1, int groups = 1, int[] output_size = none,
    Layout data_format = NCDHW, Padding padding_algorithm = EXPLICIT
  accepts: float
  compose: conv3d_transpose

- op: deform_conv2d
  doc: >-
    A `conv2d` whose samples are moved by `offset` and multiplied by `mask`. For each deformable group
    and kernel element, the channels of `offset` hold a vertical and a horizontal distance.
  args: >-
    Tensor x, Tensor offset, Tensor weight, Tensor? bias, int[] stride = 1, int[] padding = 0,
    int[] dilation = 1, int deformable_groups = 1, int groups = 1, Tensor? mask
  accepts: float
  compose: deform_conv2d

- op: pool3d
  doc: Like `pool2d`, with a depth before the height and the width.
  args: >-
    Tensor x, int[] kernel_size, int[] stride = none, int[] padding = 0, bool ceil_mode = false,
    bool exclusive = true, Layout data_format = NCDHW, Pooling pooling_type = max,
    bool adaptive = false, Padding padding_algorithm = EXPLICIT
  accepts: float
  compose: pool3d

- op: lp_pool2d
  doc: The `norm_type`-th root of the sum of each window's powers.
  args: >-
    Tensor x, float norm_type, int[] kernel_size, int[] stride = none, int[] padding = 0,
    bool ceil_mode = false, Layout data_format = NCHW, Padding padding_algorithm = EXPLICIT
  accepts: float
  compose: lp_pool2d

- op: max_pool_with_index
  doc: >-
    The first maximum of each window of a channels-first image or volume, and its index in the
    flattened spatial axes. NaN is ignored.
  args: >-
    Tensor x, int[] kernel_size, int[] stride = none, int[] padding = 0, int[] dilation = 1,
    bool ceil_mode = false, bool adaptive = false
  results: out, mask
  accepts: float
  compose: max_pool_with_index

- op: fractional_max_pool
  doc: >-
    Like `max_pool_with_index`, with windows whose starts are spread by `random_u`, which is random if
    it is 0. With no `kernel_size`, each window ends where the next starts.
  args: Tensor x, int[] output_size, int[] kernel_size = none, float random_u = 0.0
  results: out, mask
  accepts: float
  compose: fractional_max_pool

- op: max_unpool
  doc: Writes `x` at the `indices` that `max_pool_with_index` gave, in zeros of `output_size`.
  args: Tensor x, Tensor indices, IntArray output_size
  compose: max_unpool

- op: unfold
  doc: Copies each window of an image to a column, giving `[batch, channels * window, positions]`.
  args: Tensor x, int[] kernel_sizes, int[] strides = 1, int[] paddings = 0, int[] dilations = 1
  compose: unfold

- op: fold
  doc: Adds each column to its window of an image. It is the transpose of `unfold`.
  args: >-
    Tensor x, int[] output_sizes, int[] kernel_sizes, int[] strides = 1, int[] paddings = 0,
    int[] dilations = 1
  accepts: number
  compose: fold

- op: pixel_unshuffle
  doc: The inverse of `pixel_shuffle`.
  args: Tensor x, int downscale_factor, Layout data_format = NCHW
  compose: pixel_unshuffle

- op: temporal_shift
  doc: >-
    In a batch of clips of `seg_num` frames, takes a fraction `shift_ratio` of the channels from the
    previous frame, and as many from the next.
  args: Tensor x, int seg_num, float shift_ratio = 0.25, Layout data_format = NCHW
  compose: temporal_shift

- op: lrn
  doc: Divides by `(k + alpha * sum) ** beta`, with the sum of squares over `n` adjacent channels.
  args: >-
    Tensor x, int n = 5, float k = 2.0, float alpha = 1e-4, float beta = 0.75,
    Layout data_format = NCHW
  accepts: float
  compose: lrn
