"""Expressions over Paddle's less common ops, with their attributes varied.

`export_operators.py` defines the inputs and the helpers that they name.
"""

SPECIAL = "digamma lgamma i0 i0e i1 i1e angle stanh"
MODES = ["SUM", "MEAN", "MIN", "MAX"]

ELEMENTWISE = [
    *(f"paddle.{name}(x * 3)" for name in SPECIAL.split()),
    "paddle.erfinv(paddle.tanh(x)), paddle.erfinv(paddle.sign(x)), paddle.stanh(x, 0.3, 2.0)",
    "paddle.polygamma(x.abs() + 0.1, 1), paddle.polygamma(x.abs() + 0.1, 3)",
    "paddle.logit(F.sigmoid(x)), paddle.logit(x, 0.1), paddle.heaviside(x.round(), x[:, :1])",
    "paddle.lerp(x, x[:, :1], 0.3), paddle.lerp(x, x * 2, x[:1].abs())",
    "paddle.nextafter(x, -x) - x, paddle.digamma(x.astype('float64') * 20)",
    "paddle.isclose(x, x.round(), 0.1, 0.05), paddle.isclose(x.log(), x.log(), equal_nan=True)",
    "paddle.allclose(x, x + 1e-3, atol=0.1), paddle.allclose(x, -x), paddle.equal_all(i, i)",
    "paddle.equal_all(i, i + 1), paddle.is_empty(x), paddle.is_empty(x[:0])",
    "F.maxout(m, 2), F.maxout(m, 4, 3)",
]

STATISTICS = [
    "paddle.cumprod(x, 1), paddle.cumprod(i + 1, -1), paddle.logcumsumexp(x * 30, 1)",
    "paddle.logcumsumexp(x), *paddle.cummax(x.round(), 1), *paddle.cummin(i, -1, 'int32')",
    "*paddle.cummax(x), paddle.dist(x, x[:1], 3), paddle.dist(x, -x, float('inf'))",
    "paddle.dist(x.round(), x[:1].round(), 0), paddle.norm(x, 'fro', [1, 2], True)",
    "paddle.renorm(x, 2.0, 2, 3.0), paddle.renorm(x, 1.0, -1, 9.0)",
    "*paddle.kthvalue(x, 2), *paddle.kthvalue(x, 3, 1, True), paddle.kthvalue(i, 2)[0]",
    "*paddle.mode(i), *paddle.mode(x.round(), 1, True)",
    "paddle.var(x), paddle.std(x, 1), paddle.var(x, [0, -1], False, True)",
    "paddle.nansum(x.log(), 1), paddle.nanmean(x.log(), [0, 2], True)",
    "paddle.searchsorted(paddle.sort(x), x * 2), paddle.bucketize(x, w(9).sort(), True)",
    "paddle.searchsorted(paddle.sort(i), i, right=True), paddle.searchsorted(paddle.sort(i), i)",
    "*paddle.unique(i, True, True, True), paddle.unique(x.round())",
    "*paddle.unique(i[:, :2] // 2, True, True, True, 0, 'int32')",
    "*paddle.unique_consecutive(i // 2, True, True)",
    "*paddle.unique_consecutive(i[:2] // 3, True, True, 1, 'int32')",
    "paddle.bincount(i.flatten()), paddle.bincount(i[0], x[0, :, 0], 7)",
    "paddle.histogram(x, 5), paddle.histogram(x, 4, -1, 2), paddle.histogram(i, 3, 0, 3)",
    *(f"G.segment_{mode.lower()}(x[0], paddle.sort(i[0]))" for mode in MODES),
    *(f"G.send_u_recv(x[0], i[0], i[1], '{mode.lower()}')" for mode in MODES),
    "G.send_u_recv(x[0], i[0], i[1], 'max', 12), G.send_uv(x[0], x[1], i[0], i[1], 'mul')",
    "G.send_ue_recv(x[0], x[1], i[0], i[1], 'mul', 'mean')",
    "G.send_ue_recv(x[0], x[1, :, :1], i[0], i[1], 'add', 'min', 11)",
]

LAYOUT = [
    "*paddle.broadcast_tensors([x[:1], x[:, :1], x[0, 0]])",
    "paddle.crop(x, [1, 2, 3], [1, 1, 2]), paddle.crop(m, [1, -1, 3, 2], [0, 0, 2, 5])",
    "paddle.diag(x[0, 0]), paddle.diag(x[0, 0], -2, 7), paddle.diag(x[0], 1), paddle.diag(i, -1)",
    "paddle.diag_embed(x), paddle.diag_embed(x, -1, 0, 2), paddle.diag_embed(i, 2, 2, 1)",
    "paddle.diagonal(x), paddle.diagonal(x, -1, 2, 1), paddle.trace(x, 1, -2, -1)",
    "paddle.eye(3) + a[0, :3, :3], paddle.eye(2, 6, 'int64') + i[0, 0]",
    "paddle.logspace(0, 2, 6, 3.0) + x",
    "paddle.multiplex([x[0], x[1], -x[0], -x[1]], i[0, :, None].astype('int32'))",
    "paddle.index_put(x, (i[0, :2] % 2, paddle.arange(2)), x[0, :2] * 3)",
    "paddle.index_put(x, (i[0] % 2, i[1]), x[0], True)",
    "paddle.shard_index(i.reshape([-1, 1]), 4, 2, 1), paddle.repeat_interleave(x, i[0], 1)",
    "paddle.tril_indices(4, 6, -1) + i[0, 0], paddle.triu_indices(5, 3, 1, 'int32')",
    "paddle.put_along_axis(x, i.unsqueeze(-1), x[..., :1], 2, 'mul', broadcast=False)",
    "paddle.take_along_axis(x, i[:, :, None] % 2, 1, False)",
    "paddle.take_along_axis(a, i[:1, :1, None], 2)",
    "paddle.put_along_axis(x, i[:, :, None] % 2, -x, 1, broadcast=False)",
    "paddle.sum(x, i[0, :1] % 2), paddle.concat([x, x * 2], i[0, :1] % 2)",
    "paddle.argmax(x, i[0, :1] % 3), paddle.max(x, i[1, :1] % 3, True)",
]

# The signs of singular vectors and eigenvectors are arbitrary, so those cases cancel them.
LINEAR_ALGEBRA = [
    "L.inv(a), L.det(a), L.slogdet(a), L.solve(a, a[..., :2] + 1), L.solve(a[0], a[1, 0])",
    "L.inv(a.astype('float64')), L.matrix_power(a[0], 3), L.matrix_power(a[1], -2)",
    "L.matrix_power(a[0], 0), L.cholesky(gram(a)), L.cholesky(gram(a), True)",
    "L.cholesky_solve(a, a.tril()), L.cholesky_solve(a, a.triu(), True)",
    "L.triangular_solve(a, a + 1), L.triangular_solve(a, a[..., :1], False, True, True)",
    "*L.qr(a), *L.qr(a[..., :2]), *L.qr(a[..., :2], 'complete'), L.qr(a[:, :2], 'r')",
    "*L.lu(a[:, ::-1] + 0), *L.lu(a[:, 1:], get_infos=True), *L.lu_unpack(*L.lu(a[..., 1:]))",
    "*map(paddle.abs, L.svd(a)), *map(paddle.abs, L.svd(a[:, :2]))",
    "gram(L.svd(a[..., :2], True)[0]), L.svd(a[:, :1] * a[..., :1])[1], L.pinv(a[..., :3])",
    "*map(paddle.abs, L.eigh(a)), L.eigvalsh(a, 'U')",
    "L.eigvals(a).abs().sort(), L.eig(a)[1].abs().sum(-1)",
    "L.matrix_rank(a), L.matrix_rank(a[:, :1] * a[..., :1]), L.matrix_rank(gram(a), 9.0, True)",
    "L.lstsq(a[..., :2], a[..., 2:])[0], *L.lstsq(a[..., :2], a[..., 2:], driver='gelsd')",
    "L.multi_dot([a[0], a[1], a[0, 0]]), paddle.mv(a[0], a[1, 0]), paddle.dot(x[0], x[1])",
    "paddle.kron(a[0], x), paddle.cross(x[..., :3], x[..., 3:], 2), paddle.dot(i[0], i[1])",
    "F.bilinear(x[0], x[1, :, :3], w(5, 6, 3), w(1, 5))",
]

SIGNAL = [
    "paddle.as_real(paddle.complex(x, x[:1])), paddle.angle(paddle.as_complex(x[..., :2]))",
    "paddle.fft.irfft(paddle.fft.rfft(x)), paddle.fft.irfft(paddle.complex(x, -x), 7, 1, 'ortho')",
    "paddle.fft.hfft(paddle.complex(x, x * x)), paddle.fft.irfft2(paddle.fft.rfft2(m))",
    "S.frame(x, 4, 1), S.frame(x[0, 0], 3, 2, 0), S.overlap_add(x, 2), S.overlap_add(m, 3, 0)",
    "paddle.as_real(S.stft(m.flatten(1), 32, 8, center=False))",
    "paddle.as_real(S.stft(m.flatten(1), 16, 5, normalized=True, onesided=False))",
]

VISION = [
    "F.conv3d(v, w(6, 4, 3, 3, 3), w(6), padding=1), F.conv3d(v, w(4, 2, 1, 2, 3), groups=2)",
    "F.conv3d(v, w(4, 1, 2, 3, 2), None, [2, 1, 3], [1, 0, 2, 1, 0, 1], [2, 1, 2], 4)",
    "F.conv3d(v, w(3, 7, 3, 2, 2), None, 2, 'SAME', data_format='NDHWC')",
    "F.conv3d_transpose(v, w(4, 3, 2, 3, 3), w(3), 2, [0, 1, 1], [1, 0, 1])",
    "F.conv3d_transpose(v, w(4, 2, 3, 2, 2), None, [1, 2, 1], 1, 0, 2, [2, 1, 2])",
    "F.conv3d_transpose(v, w(7, 2, 2, 2, 2), None, 2, data_format='NDHWC')",
    "F.max_pool3d(v, 2), F.max_pool3d(v, 3, 2, 1, ceil_mode=True), F.avg_pool3d(v, 3, 2, 1)",
    "F.avg_pool3d(v, 3, 2, 1, exclusive=False), F.avg_pool3d(v, 2, 2, 0, True)",
    "F.max_pool3d(v, [2, 3, 2], 2, 'SAME', data_format='NDHWC'), F.adaptive_avg_pool3d(v, 1)",
    "F.adaptive_avg_pool3d(v, [2, 4, 3]), *F.adaptive_max_pool3d(v, [3, 2, 4], True)",
    "*F.max_pool2d(m.round(), 3, 2, 1, True), *F.adaptive_max_pool2d(m, [4, 3], True)",
    "*F.max_pool3d(v, [2, 3, 2], 2, [1, 1, 0], True), *F.max_pool1d(x, 2, 2, 0, True)",
    "F.max_unpool2d(*F.max_pool2d(m, 2, return_mask=True), 2, output_size=[9, 8])",
    "F.max_unpool3d(*F.max_pool3d(v[..., 1:, :, 1:], 2, return_mask=True), 2)",
    "F.unfold(m, 3), F.unfold(m, [2, 3], [2, 1], [1, 0, 2, 1], [2, 1])",
    "F.fold(w(2, 12, 25), [9, 8], [3, 2], 2, 1) + m[0, 0], F.pixel_unshuffle(m[:, :, 1:], 2)",
    "F.pixel_unshuffle(m[:, :, 1:], 4, 'NHWC'), F.local_response_norm(m, 3, 0.1, 0.5, 2.0)",
    "F.temporal_shift(paddle.concat([m, -m]), 2, 0.25)",
    "F.temporal_shift(paddle.concat([m, -m]), 2, 0.3, data_format='NHWC')",
    "F.affine_grid(a[:2, :2, :3], [2, 1, 3, 5]), F.affine_grid(a[:2, :3], [2, 1, 2, 3, 4], False)",
    "F.interpolate(v, [3, 9, 5], mode='trilinear', data_format='NCDHW')",
    "F.interpolate(v, None, 1.5, 'trilinear', True, data_format='NDHWC')",
    "F.interpolate(v, [7, 3, 9], data_format='NCDHW')",
    "V.deform_conv2d(m, shift(m, 18), w(6, 4, 3, 3), padding=1)",
    "V.deform_conv2d(m, shift(m, 36), w(6, 2, 3, 3), w(6), 1, 2, 2, 2, 2, shift(m, 18))",
    "V.deform_conv2d(m, shift(m, 4)[:, :, ::2, 1::2], w(3, 4, 1, 2), stride=2)",
]

DETECTION = [
    "V.roi_align(m, r, n, 3), V.roi_align(m, r, n, (2, 4), 0.5, 2, False)",
    "V.roi_align(m, r * 3 - 8, n, 2, 0.7), V.roi_align(m, r[:0], n * 0, 2)",
    "V.roi_pool(m, r, n, 3), V.roi_pool(m, r * 2 - 3, n, (2, 4), 0.5)",
    "V.nms(r, 0.2), V.nms(r, 0.5, r[:, 0] - r[:, 3])",
    "*V.yolo_box(shift(m, 16), image_size(n), [10, 13, 16, 30], 3, 0.4, 8)",
    "*V.yolo_box(shift(m, 18), image_size(n), [9, 9, 6, 30], 3, 0.1, 4, False, None, 1.2, True)",
    "*V.prior_box(m, shift(m, 3).tile([1, 1, 4, 5]), [4.0], [9.0], [2.0, 3.0], flip=True)",
    "*V.prior_box(m, m, [2.0, 3.0], [4.0, 5.0], [2.0], clip=True, steps=[2.0, 3.0], offset=0.3,"
    " min_max_aspect_ratios_order=True)",
    "V.box_coder(r, [0.1, 0.1, 0.2, 0.2], r[:3]), V.box_coder(r, r + 1, r, box_normalized=False)",
    "V.box_coder(r, r * 0.1, paddle.stack([r, -r]) * 0.1, 'decode_center_size')",
    "V.box_coder(r, [0.1] * 4, paddle.stack([r, -r], 1), 'decode_center_size', False, 1)",
    "*V.matrix_nms(r[None], F.sigmoid(r.T[None] - 4), 0.2, 0.1, 9, 12, return_index=True)",
    "*V.matrix_nms(r[None], F.sigmoid(r.T[None]), 0.0, 0.3, -1, -1, True, 1.5, -1, False)[:2]",
    "*flatten(V.distribute_fpn_proposals(r * 50, 2, 5, 4, 224, rois_num=n))",
    "*flatten(V.distribute_fpn_proposals(r * 9, 1, 3, 2, 30, True, n))",
    "*V.generate_proposals(m[:, :2], shift(m, 8) * 0.3, image_size(n).astype('float32'),"
    " anchors(9, 8, 2), w(9, 8, 2, 4).abs(), 60, 20, 0.5, 2.0, return_rois_num=True)",
    "*V.generate_proposals(m[:, :2], shift(m, 8), image_size(n).astype('float32'),"
    " anchors(9, 8, 2), w(9, 8, 2, 4).abs(), 200, 90, 0.7, 0.1, 0.9, True, True)",
]

LOSSES = [
    "F.binary_cross_entropy(F.sigmoid(x), (x[:1] > x).astype('float32'), reduction='none')",
    "F.binary_cross_entropy_with_logits(x * 9, F.sigmoid(-x), w(6), 'sum', w(6).abs())",
    "F.sigmoid_focal_loss(x, (x > 1).astype('float32'), reduction='none')",
    "F.cross_entropy(x, i), F.cross_entropy(x[0], i[0], w(6).abs(), 2, 'none')",
    "F.cross_entropy(x, F.softmax(-x, 1), reduction='none', soft_label=True, axis=1)",
    "F.cross_entropy(F.softmax(x), i, reduction='sum', use_softmax=False)",
    "*F.softmax_with_cross_entropy(x, i.unsqueeze(-1), ignore_index=1, return_softmax=True)",
    "F.nll_loss(x[0], i[0]), F.nll_loss(x[0], i[0], w(6).abs(), 1, 'none')",
    "F.nll_loss(m, m.argmax(1), w(4).abs(), 2, 'none'), F.smooth_l1_loss(x, -x, 'none', 0.7)",
    "F.kl_div(x, x.round(), 'none'), F.kl_div(x, F.softmax(x), 'batchmean'), F.kl_div(x, x * x)",
    "F.log_loss(F.sigmoid(x[0, :, :1]), x[1, :, :1]), F.label_smooth(F.softmax(x), None, 0.2)",
    "F.label_smooth(F.softmax(x[0]), w(1, 6)), paddle.incubate.identity_loss(x, 'sum')",
    "F.hsigmoid_loss(x[0], i[0].unsqueeze(1), 5, w(4, 6), w(4, 1))",
    "F.ctc_loss(x.transpose([1, 0, 2]), i[:, :2].astype('int32') + 1, i[:, 0] * 0 + 4,"
    " i[:, 1] % 2 + 1, reduction='none')",
    "F.rnnt_loss(m[:, :, :3], i[:, :2].astype('int32') + 1, i[:, 0].astype('int32') * 0 + 4,"
    " i[:, 1].astype('int32') * 0 + 2, fastemit_lambda=0.0, reduction='none')",
    "F.gather_tree(paddle.stack([i, i + 4, i + 8])[..., :4], paddle.stack([i, 3 - i, i])[..., :4])",
]

COMMON_CASES = [
    *ELEMENTWISE,
    *STATISTICS,
    *LAYOUT,
    *LINEAR_ALGEBRA,
    *SIGNAL,
    *VISION,
    *DETECTION,
    *LOSSES,
]

# Results differ between runs and from Paddle's, so only their statistics are compared.
RANDOM_CASES = [
    "paddle.uniform([200, 200], min=-3, max=5), paddle.normal(2.0, 3.0, [200, 200])",
    "paddle.randint(-4, 9, [200, 200]), paddle.randperm(999)[:900], paddle.randn([40000])",
    "paddle.bernoulli(paddle.full([40000], 0.3)), paddle.poisson(paddle.full([40000], 4.0))",
    "paddle.multinomial(w(6).abs().tile([9000, 1]), 3), paddle.multinomial(w(6).abs(), 9999, True)",
    "paddle.standard_gamma(paddle.full([40000], 2.5)), C.dirichlet(w(3).abs().tile([9000, 1]))",
    "paddle.binomial(paddle.full([40000], 20.0), paddle.full([40000], 0.2))",
    "F.gumbel_softmax(w(3).tanh().tile([20000, 1]), 0.5)",
    "F.gumbel_softmax(w(3).tanh().tile([20000, 1]), hard=True)",
    "C.truncated_gaussian_random([40000], 1, 2, 0, -1, 4, paddle.float32, paddle.CPUPlace())",
]

# `C` holds the ops that no public function builds.
PADDLE_3_CASES = [
    *COMMON_CASES,
    "paddle.bitwise_left_shift(i - 2, i), paddle.bitwise_right_shift(i - 2, i, False)",
    "paddle.bitwise_right_shift(i * 9 - 20, i), paddle.copysign(x, -x[:1]), paddle.gammaln(x)",
    "paddle.gammaincc(x.abs() + 0.1, x[:1].abs() + x * x), F.swiglu(x), F.swiglu(x, x + 1)",
    "paddle.nanmedian(x.log()), paddle.nanmedian(x.log(), 1), paddle.nanmedian(x, [0, 2], True)",
    "F.rrelu(x, 0.1, 0.4, training=False), paddle.empty([2, 0]) + x.sum()",
    "V.psroi_pool(shift(m, 12), r, n, 2), V.psroi_pool(m, r, n, (1, 2), 0.5)",
    "paddle.median(x), paddle.median(x, 1, True), *paddle.median(x, -1, mode='min')",
    "*paddle.nanmedian(x.log(), 1, mode='min'), paddle.reduce_as(x, x[0, :1])",
    "paddle.histogram(x, 4, -2, 2, x * x, True), L.svdvals(a), paddle.baddbmm(a, a, a, 0.5, 2.0)",
    "L.matrix_rank(a, atol=2.5, rtol=0.1), L.lu_solve(a, *L.lu(a)), *paddle.compat.slogdet(a)",
    "paddle.diagonal_scatter(a, a[:, 0, :3], 1, 1, 2), C.fill_diagonal(a[0], 5.0, 1, False)",
    "paddle.put_along_axis(x, i.unsqueeze(-1), -x[..., :1], 2, 'amax', False, False)",
    "paddle.put_along_axis(x, i[:, :, None] % 2, -x[..., :1], 1, 'mean', True, False)",
    "paddle.put_along_axis(x, i[:, :, None] % 2, -x[..., :1], 1, 'add', False, False)",
    "F.lp_pool2d(m.abs(), 3, 3, 2, 1), F.lp_pool2d(m, 2, 2, ceil_mode=True, data_format='NHWC')",
    "*F.fractional_max_pool2d(m, [4, 5], None, 0.3, True), F.fractional_max_pool2d(m, 3, 2, 0.7)",
    "*F.fractional_max_pool3d(v, [2, 4, 3], None, 0.6, True)",
    "F.interpolate(m, [4, 3], mode='bilinear', antialias=True)",
    "F.interpolate(m, [5, 11], mode='bicubic', antialias=True)",
    "C.l1_norm(x), C.squared_l2_norm(x), C.mean_all(x), C.shuffle_channel(m, 2)",
    "C.spectral_norm(a[0], w(4), w(4), 1, 2, 1e-12), C.hinge_loss(x[0, :, :1], x[1, :, :1])",
    "C.sigmoid_cross_entropy_with_logits(x, x.round(), x * x, True, 1)",
    "*C.edit_distance(i, i[:, 1:] % 3, i[:, 0] + 1, i[:, 1] % 3 + 1, True)",
    "C.quantize_linear(x, w(1).abs(), w(1) * 0, w(1), w(1), -1, 8, -128, 127, 0, True, False)[0]",
]

# `q` and `qw` simulate the quantisation of an activation and of a weight's channels.
QUANTIZED_LAYERS = [
    "F.relu(F.conv2d(q(m), qw(w(19, 4, 3, 3)), w(19), 2, 1))",
    "F.conv2d(q(m.tile([1, 9, 1, 1])), qw(w(70, 36, 1, 1))), F.conv2d(q(m), w(5, 4, 1, 1))",
    "F.conv2d(q(m), qw(w(6, 4, 2, 3)), None, 1, 2, 2), F.conv2d(q(m), w(4, 1, 3, 3), groups=4)",
    "F.linear(q(x), qw(w(6, 33), 1), w(33))",
]

# `op` appends an op by its inputs, the names of its outputs, and its attributes.
PADDLE_2_CASES = [
    *QUANTIZED_LAYERS,
    *COMMON_CASES,
    "*op('soft_relu', {'X': x * 3}, 'Out', threshold=2.0), *op('l1_norm', {'X': x}, 'Out')",
    "op('lrn', {'X': m}, 'Out MidOut', n=3, k=1.5, alpha=0.1, beta=0.6)[0]",
    "*op('spectral_norm', {'Weight': m[0], 'U': w(9), 'V': w(32)}, 'Out', dim=1, power_iters=2)",
    "*op('add_position_encoding', {'X': x}, 'Out', alpha=0.5, beta=2.0)",
    "*op('row_conv', {'X': s, 'Filter': w(3, 6)}, 'Out')",
    "*op('im2sequence', {'X': m}, 'Out', kernels=[3, 2], strides=[2, 3], paddings=[1, 0, 2, 1])",
    "*op('gru_unit', {'Input': x[0], 'HiddenPrev': x[1, :, :2], 'Weight': w(2, 6),"
    " 'Bias': w(1, 6)}, 'Hidden Gate ResetHiddenPrev', origin_mode=True)",
    "*op('ctc_align', {'Input': i, 'InputLength': i[:, :1] + 1}, 'Output OutputLength', blank=1,"
    " padding_value=9)",
    "N.sequence_expand(N.sequence_pool(s, 'sum'), s), N.sequence_expand_as(n[:, None], s)",
    "*N.sequence_pad(s, w(1)), N.sequence_unpad(x, i[:, 0] + 1)",
    "N.sequence_pool(op('lod_reset', {'X': x[0, :4]}, 'Out', target_lod=[0, 1, 4])[0], 'max')",
    "*op('anchor_generator', {'Input': m}, 'Anchors Variances', anchor_sizes=[32.0, 64.0],"
    " aspect_ratios=[0.5, 2.0], variances=[0.1] * 4, stride=[8.0, 16.0])",
    "*op('density_prior_box', {'Input': m, 'Image': m.tile([1, 1, 8, 8])}, 'Boxes Variances',"
    " fixed_sizes=[8.0, 20.0], fixed_ratios=[1.0, 2.0], densities=[2, 1], variances=[0.1] * 4)",
    "*op('multiclass_nms3', {'BBoxes': paddle.stack([r, r + 1], 1), 'Scores': r[:, :2] / 9,"
    " 'RoisNum': n}, 'Out Index NmsRoisNum', background_label=-1, score_threshold=0.1,"
    " nms_top_k=5, keep_top_k=6, nms_threshold=0.3, normalized=False)",
    "*op('collect_fpn_proposals', {'MultiLevelRois': [r, r + 1], 'MultiLevelRoIsNum': [n, n],"
    " 'MultiLevelScores': [r[:, :1], r[:, 1:2]]}, 'FpnRois RoisNum', post_nms_topN=7)",
    "*op('fake_quantize_abs_max', {'X': x}, 'Out OutScale', bit_length=6)",
    "*op('fake_quantize_dequantize_abs_max', {'X': x}, 'Out OutScale', round_type=0)",
    "*op('fake_channel_wise_quantize_dequantize_abs_max', {'X': x[0]}, 'Out OutScale')",
    *(
        f"op('fake_{name}_abs_max', {{'X': x, 'InScale': w(1).abs()}}, 'Out OutScale',"
        " is_test=True)[0]"
        for name in [
            "quantize_range",
            "quantize_moving_average",
            "quantize_dequantize_moving_average",
        ]
    ),
    "*op('fake_dequantize_max_abs', {'X': x, 'Scale': w(1)}, 'Out', max_range=127.0)",
    "*op('fake_channel_wise_dequantize_max_abs', {'X': m, 'Scales': [w(4), w(1)]}, 'Out',"
    " quant_bits=[8, 6])",
    "*op('quantize_linear', {'X': m, 'Scale': w(4).abs(), 'ZeroPoint': w(4) * 0}, 'Y',"
    " quant_axis=1, round_type=1)",
    "*op('dequantize_linear', {'X': m.round(), 'Scale': w(4), 'ZeroPoint': w(4) * 0}, 'Y',"
    " quant_axis=1, bit_length=4)",
]
