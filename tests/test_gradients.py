"""Tests each gradient rule against float64 finite differences, and `value_and_grad` itself."""

import re
from pathlib import Path

import numpy as np
import paddle
import pytest
import sampan
from oracle import assert_close
from sampan import ops

RNG = np.random.default_rng(1)
INDEX, LENGTHS = RNG.integers(0, 4, (3, 4)), np.array([4, 0, 2])
MASK = np.where(np.arange(4) < np.array([4, 1, 3])[:, None], 0.0, -1e9)[:, None, None]
EVAL_GLOBALS = {**vars(ops), "i": INDEX, "lengths": LENGTHS, "mask": MASK, "np": np}

UNARY = """neg abs sign floor ceil trunc rint exp expm1 erf sin cos tan sinh cosh tanh asinh atan
    real imag conj relu gelu sigmoid silu hardswish leaky_relu elu celu selu hardsigmoid softplus
    softsign mish log_sigmoid tanhshrink hardshrink softshrink relu6 softmax log_softmax
    normalize square round_half_away"""
BINARY = """add subtract multiply divide trunc_divide floor_divide remainder maximum minimum fmax
    fmin atan2"""
BLOCK_ARGUMENTS_TEMPLATE = "ln{n}_scale=v, ln{n}_bias=v * v, pre_layer_norm={pre}, seed=3"

# `x` and `y` are [3, 4, 6], `w` is [6, 6] and `v` is [6].
CASES = [
    *(f"{name}(x * 2)" for name in UNARY.split()),
    *(
        f"{name}(abs(x) + 1.5)"
        for name in ["sqrt", "rsqrt", "log", "log2", "log10", "log1p", "acosh"]
    ),
    *(f"{name}(tanh(x))" for name in ["asin", "acos", "atanh"]),
    *(f"{name}(x[:, :1], y[0]) + {name}(v, x)" for name in BINARY.split()),
    *(
        f"{name}(x) + {name}(x, [0, -1])[0] + {name}(x, 1, keepdim=True)"
        for name in ["sum", "mean", "max", "min", "prod", "logsumexp"]
    ),
    "prod(x * np.sign(i * 1.0)[..., None], 1) + p_norm(x, 3, 1) + cumsum(x, 1)[:, 2]"
    " + cumsum(x)[9]",
    "pow(abs(x) + 0.5, v) + x**3 + 2**y + gelu(x, True) + clip(x, -0.5, v * v) + x * y[0, 0, 0]",
    "where(x > 0, v, y[:1]) + masked_fill(x, y > 0, 3.0) + scale(x, 2.0, 1.0) + dropout(x, seed=5)",
    "x.reshape(-1, 2, 3).flatten(1).unsqueeze(0).squeeze(0) * ensure_shape(v, [6])",
    "x.transpose(2, 0, 1) + flip(x, [0, 2]).T.transpose(0, 2, 1)"
    " + roll(y, [1], [1]).T.transpose(0, 2, 1)",
    "tile(x, [2, 1, 1, 2]) * expand(y[:1, :, :1], [2, 3, -1, 12])",
    "x[1:, ::2, 4:0:-2] * y[-1, 1, :2] + pad(x, [0, 0, 1, 0, 0, 1], value=2.0)[1:, :2, :2]",
    "concat([x, y[:, :2], x], 1) * stack(split(y, [1, -1, 2], -1)[::2][1:] * 5, 0)[0, :, :1, :1]",
    "gather(x, i, 1) * gather(y, -1, 0) + gather_nd(x, np.stack([i[0] % 3, i[1]], 1))",
    "take_along_axis(x, i[..., None], 2) * topk(y, 2)[0] + tril(x)[..., :2]",
    "index_write(x, i[0], 1, y) + index_add(x, i[1], 1, v) + index_write(x, i[2], -1, x[..., :4])",
    "x @ w + matmul(x, w, False, True) + matmul(w, x, True, True).transpose(0, 2, 1)"
    " + (x @ v)[..., None]",
    "matmul(x, y, True) @ w + (v @ w) * (v @ v)"
    " + (x[:1, None] @ y.transpose(0, 2, 1))[0, :, :1, :1]"
    " + (v @ x.transpose(0, 2, 1))[:, None, :1]",
    "matmul(x[..., :4], w[:4], True) + einsum('bij,bik->bjk', [x, y])[:, :4]",
    "embedding(i, w) + embedding(i, y[0], padding_idx=-2)",
    "layer_norm(x, [6], v, v * v) + layer_norm(y, [4, 6], x[0]) + layer_norm(x, [6])",
    "linear(x, w, v, 'tanh', y) + fused_residual_layer_norm(x, y, v)",
    "sum_to(x, [4, 1]) + sum_rows(y, i - 1, 4)[:, :1]",
    "cross_entropy(x, i) + cross_entropy(x, i, v * v, 2, 'sum')"
    " + cross_entropy(x, softmax(y), soft_label=True)",
    "crf_loss(x, w, i, lengths) + crf_loss(y, w * 3, i, lengths, False)",
    "fused_embedding_eltwise_layernorm([i, i[:1]], [w, y[0]], v, v * v, padding_idx=[1, -1])",
    "add(*fused_preln_embedding_eltwise_layernorm([i[0]], [x[0], w], v, v"
    ", offsets=np.array([0, 1, 4])))",
    "scaled_dot_product_attention(x[:, :, None], y[:, :, None], x[:, :, None], y[:, None, :, :4])",
    "scaled_dot_product_attention(x[:, :, None], y[:, :, None], y[:, :, None], is_causal=True)",
    *(
        f"fused_feedforward(x, w[:, :4], y[0], v[:4], v, activation='gelu', training={training}, "
        + BLOCK_ARGUMENTS_TEMPLATE.format(n=1 if pre_norm else 2, pre=pre_norm)
        + ")"
        for training in (False, True)
        for pre_norm in (False, True)
    ),
    *(
        f"fused_attention(x, stack([w, w.T, w * w]).reshape(3, 2, 3, 6), w, {pre_norm}, v, v, v, "
        f"v * v, qkv_bias=y[:, 0], linear_bias=v, attn_mask={mask}, training={training}, seed=3)"
        for training, pre_norm in [(False, False), (False, True), (True, False)]
        for mask in ["mask", "y[:, None, :, :4]", "y[:, None, :1, :4] + mask", "None"]
    ),
    "conv2d(x[None], ensure_shape(y[:2, :3, :3], [2, 3, 3])[..., None], ensure_shape(v[:2], [2]))",
]


def create_arguments(rng):
    return [rng.normal(size=shape) for shape in [(3, 4, 6), (3, 4, 6), (6, 6), 6]]


def make_loss_function(expression):
    function = eval(f"lambda x, y, w, v: {expression}", EVAL_GLOBALS)

    def loss(*args):
        out = ops.flatten(function(*args))
        return ops.sum(out * ops.cos(ops.cumsum(ops.ones_like(out))))

    return loss


@pytest.mark.parametrize("expression", CASES)
def test_gradients_match_finite_differences(rng, expression):
    args, loss = create_arguments(rng), sampan.jit(make_loss_function(expression))
    value, grads = sampan.value_and_grad(make_loss_function(expression), (0, 1, 2, 3))(*args)
    np.testing.assert_allclose(value, loss(*args), rtol=1e-10)
    for x, grad in zip(args, grads, strict=True):
        expected = np.empty_like(x)
        for index, original in np.ndenumerate(x.copy()):
            losses = []
            for step in (1e-6, -1e-6, 0):
                x[index] = original + step
                losses.append(loss(*args))
            expected[index] = (losses[0] - losses[1]) / 2e-6
        np.testing.assert_allclose(grad, expected, atol=1e-6 * max(1, np.abs(expected).max()))


def test_cases_cover_every_gradient_rule():
    files = Path(__file__).parent.parent.glob("crates/sampan-ir/ops/*.yaml")
    entries = [entry for file in files for entry in file.read_text().split("- op: ")]
    ops_with_gradients = {entry.split()[0] for entry in entries if "  backward:" in entry}
    # These are tested through an operator, another op or padding removal.
    indirectly_tested = {"cast", "matmul", "strided_slice", "stop_gradient", "self_attention"}
    indirectly_tested |= {"pack_rows", "unpack_rows"}
    assert ops_with_gradients - indirectly_tested <= set(re.findall(r"\w+", " ".join(CASES)))


@pytest.mark.parametrize(
    "shapes", [((2, 3), (2, 3)), ((1, 3), (4, 1)), ((5, 1), (5, 7)), ((0, 3), (1, 3))]
)
def test_one_trace_handles_any_broadcast(rng, shapes):
    traces = []
    function = sampan.value_and_grad(lambda x, y: traces.append(1) or ops.sum(x * y), (0, 1))
    function(np.ones((2, 2)), np.ones((2, 2), "f4"))
    x, y = rng.normal(size=shapes[0]), rng.normal(size=shapes[1]).astype("f4")
    _, grads = function(x, y)
    for operand, other, grad in [(x, y, grads[0]), (y, x, grads[1])]:
        axes = tuple(axis for axis in (0, 1) if operand.shape[axis] == 1)
        assert_close(grad, (other + 0 * operand).sum(axes, keepdims=True).astype(operand.dtype))
    assert len(traces) == 1


def test_nested_arguments_and_auxiliary_results():
    def loss(tree, scale):
        return ops.sum(tree["a"][0] * tree["b"]) * scale, {"double": tree["b"] * 2}

    tree = {"a": [np.arange(3.0), np.ones(2, "f4")], "b": 2.0, "none": None}
    (value, aux), grads = sampan.value_and_grad(loss, has_aux=True)(tree, scale=10)
    assert (value, aux["double"], grads["b"], grads["none"]) == (60, 4, 30, None)
    assert_close(grads["a"], [np.full(3, 20.0), np.zeros(2, "f4")])


def test_gradients_nest_in_traces_and_in_each_other():
    x = np.array(3.0)
    gradient_function = sampan.value_and_grad(lambda x, y: x**4 * ops.stop_gradient(x) + y)
    assert sampan.value_and_grad(lambda x: gradient_function(x, x)[1])(x) == (
        4 * 27 * 3,
        12 * 9 * 3,
    )
    assert sampan.jit(lambda x: sampan.value_and_grad(lambda y: y * x * x)(x)[1])(x) == 9


def test_untaken_branches_leave_no_nan():
    x = np.array([[0, 0], [-200, 200]], "f4")
    for function in [ops.softplus, ops.elu, ops.mish, ops.log_sigmoid, ops.normalize, ops.p_norm]:
        assert np.isfinite(sampan.value_and_grad(lambda x, f=function: ops.sum(f(x)))(x)[1]).all()


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (
            lambda x: ops.sum(ops.max_pool2d(x[None, None], 1)),
            np.ones((2, 2)),
            "pool_windows: it has no gradient",
        ),
        (
            lambda x: ops.sum(ops.viterbi_decode(x[None], x, [2])[0]),
            np.ones((2, 2)),
            "viterbi_decode: it has no",
        ),
        (lambda x: ops.sum(abs(ops.cast(x, "complex64"))), np.ones(2), "complex"),
        (lambda x: x * 2, np.ones(2), "one float"),
        (lambda x: (x, x), np.ones(()), "one float, got a tuple"),
        (lambda x: ops.sum(x * 2.0), np.arange(2), "only floats have gradients"),
        (lambda x: ops.cross_entropy(x, np.array([0, -1])), np.ones((2, 2)), "-1 is out of range"),
        (
            lambda x: ops.sum(ops.crf_loss(x[None], x, np.array([[0, 2]]), [2])),
            np.ones((2, 2)),
            "label 2",
        ),
    ],
)
def test_non_differentiable_function_raises(function, argument, message):
    with pytest.raises(sampan.InputError, match=message):
        sampan.value_and_grad(function)(argument)


@pytest.mark.parametrize("has_boundary_tags", [False, True])
@pytest.mark.parametrize("scale", [1, 1000])
def test_crf_loss_matches_viterbi_scores(rng, has_boundary_tags, scale):
    potentials, transitions = rng.normal(size=(1, 4, 3)) * scale, rng.normal(size=(3, 3)) * scale
    paths = np.array(list(np.ndindex(3, 3, 3, 1)))
    losses = ops.crf_loss(potentials.repeat(27, 0), transitions, paths, [3] * 27, has_boundary_tags)
    assert np.exp(-losses).sum() == pytest.approx(1)
    # With only one allowed tag at each step, Viterbi returns that path's score.
    forced_potentials = np.where(np.eye(3)[paths], potentials, -np.inf)
    scores, _ = ops.viterbi_decode(forced_potentials, transitions, [3] * 27, has_boundary_tags)
    np.testing.assert_allclose(losses, np.logaddexp.reduce(scores) - scores, atol=1e-9 * scale)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reduction": "none"},
        {"reduction": "sum", "ignore_index": 1},
        {"ignore_index": 2, "weight": np.arange(1.0, 7)},
        {"label_smoothing": 0.1},
        {"use_softmax": False},
    ],
)
def test_cross_entropy_matches_paddle(rng, options):
    x, labels = rng.uniform(0.1, 1, (12, 6)), INDEX.flatten()
    labels[0] = 0 if "label_smoothing" in options else options.get("ignore_index", -100)
    tensors = {k: paddle.to_tensor(v) if k == "weight" else v for k, v in options.items()}
    expected = paddle.nn.functional.cross_entropy(
        paddle.to_tensor(x), paddle.to_tensor(labels), **tensors
    )
    assert_close(ops.cross_entropy(x, labels, **options), expected.numpy())
