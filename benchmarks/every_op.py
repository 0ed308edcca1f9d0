"""Time each op that Paddle also has, at irregular sizes, and list them by ascending speedup.

    python benchmarks/every_op.py [OP ...]

Paddle gets preconverted tensors and as many threads as sampan. Its time is the lower of those with
and without oneDNN. Where it would return a view, it is forced to copy, as sampan does.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import paddle
from ops import measure_seconds_per_call
from sampan import ops

SIZES = {"small": (3, 7, 33), "large": (21, 151, 333)}

# The arguments of each op, in terms of `create_arrays`. Paddle's call follows `|` if it differs.
# Ops that are not listed here take `x`, or `x, y`.
CALLS = """
add: x, row; add: i, i; add: d, d; add: h, h; pow: x, 2.5; pow: d, d; exp: d; log: d; tanh: d
erf: d; gelu: d; sin: d; floor_divide: i, i; remainder: i, i; where: mask, x, y
masked_fill: x, mask, 2.0; clip: x, 0.3, 0.7; cast: x, 'int64'; cast: x, 'float16'; scale: x, 2.0
bitwise_and: i, i; bitwise_or: i, i; bitwise_xor: i, i; bitwise_not: i; logical_and: mask, mask
logical_or: mask, mask; logical_xor: mask, mask; logical_not: mask; real: z; imag: z; conj: z
multiply: z, z; abs: z; acosh: x + 1; linear: x, w, row
scaled_dot_product_attention: q, q, q; reshape: x, [-1, c] | paddle.reshape(x, [-1, c]).clone()
squeeze: x | x.squeeze().clone(); unsqueeze: x, 0 | x.unsqueeze(0).clone()
flatten: x | x.flatten().clone(); transpose: x, [2, 0, 1]; transpose: x, [1, 0, 2]
expand: row, [a, b, c]; expand_as: row, x; tile: x, [1, 2, 1]; slice: x, [2], [1], [-2]
strided_slice: x, [1, 2], [0, 1], [b, c], [2, 2]; flip: x, [2]; roll: x, 3, 2; roll: x, 3, 1
pad: x, [0, 0, 1, 2, 3, 1]; repeat_interleave: x, 2, 1; repeat_interleave: x, 2, 2
concat: [x, y], 2; stack: [x, y], 1; stack: [x, y], 3; split: x, 3, 2; unstack: x, 0
gather: x, ids, 1; index_select: x, ids, 2; gather_nd: x, pairs; take_along_axis: x, i, 2
index_add: x, ids, 1, y; scatter: table, ids, table[:b]; scatter_nd_add: x, pairs, y[0]
put_along_axis: x, i, y, 2; nonzero: mask; masked_select: x, mask; tril: x; triu: x
slice_scatter: x, y[:, :3], [1], [2], [5], [1]; matmul: x, w; matmul: d, w.astype('float64')
matmul: x, y, False, True; matmul: x, row; matmul: i[0], i[0], False, True; bmm: x, transposed
einsum: 'bij,bkj->bik', [x, y] | paddle.einsum('bij,bkj->bik', x, y)
fftn: x, [2] | paddle.fft.fftn(x, axes=[2]); embedding: i[:, :, 0], table; one_hot: i[:, :, 0], c
layer_norm: x, [c], row, row; softmax: x; softmax: x, 1; log_softmax: x; normalize: x
dropout: x; viterbi_decode: x[:, :, :9], w[:9, :9], lengths; sum: x; sum: x, 0; sum: x, 2
sum: mask; mean: x, 1; max: x, 1; max: x, 2; min: x; prod: x, 2; prod: x, 0; all: mask, 2
any: mask; logsumexp: x, 2; argmax: x, 2; argmax: x, 0; argmin: x, 1; cumsum: x, 2; cumsum: x, 1
p_norm: x, 2.0, 2 | paddle.norm(x, 2, 2); topk: x, 5; topk: x, c; topk: x, 2, 1
full: [a, b, c], 2.0; zeros: [a, b, c]; ones: [a, b, c]; full_like: x, 2.0; zeros_like: x
ones_like: x; arange: a * b * c; arange: 0.0, 1.0 * a * b * c, 1.0; linspace: 0.0, 1.0, a * b * c
cross_entropy: x, i[:, :, 0]; conv2d: image, kernel; conv2d: image, kernel[:, :, :1, :1]
conv2d: image, kernel[:, :1], None, 1, 1, 1, 12; conv2d_transpose: image, kernel, None, 2
max_pool2d: image, 3, 2; avg_pool2d: image, 2; adaptive_avg_pool2d: image, 5
adaptive_avg_pool2d: image, 1; pixel_shuffle: image, 2; channel_shuffle: image, 3
batch_norm: image, scale, scale, scale, scale; group_norm: image, 3, 1e-5, scale, scale
prelu: image, scale; interpolate: image, [2 * b, c]
interpolate: image, [2 * b, c], None, 'bilinear'
interpolate: image, [2 * b, c], None, 'bicubic'; grid_sample: image, grid
lerp: x, y, x; polygamma: x, 1; bitwise_left_shift: i, i % 8; bitwise_right_shift: i, i % 8
index_put: x, [pairs[:, 0], ids], y[0]; diagonal: x; diag: row; diag_embed: x[0]; trace: x
dot: x[0], y[0]; cross: q, q, 2; kron: w[:9, :9], x[0]; inverse: positive
cholesky: positive; fft: z | paddle.fft.fft(z); maxout: image, 2; swiglu: x, y; uniform: [a, b, c]
randint: 0, 9, [a, b, c]; randperm: a * b * c; bernoulli: x; multinomial: x[0], 3
gumbel_softmax: x; cumprod: x, 2; logcumsumexp: x, 2; cummax: x, 2; cummin: x, 1; nansum: x
var: x, 2; dist: x, y; renorm: x, 2.0, 1, 1.0; eye: c; logspace: 0.0, 1.0, a * b * c
kthvalue: x, 3; median: x, 2; mode: i; searchsorted: row.cumsum(), x * 9; unique: i
unique_consecutive: i; bincount: i.ravel(); histogram: x; unfold: image, 3
affine_grid: x[:, :2, :3], [a, 1, b, c]; conv3d: volume, kernel3d; lp_pool2d: image, 2.0, 2
conv3d_transpose: volume, kernel3d; pixel_unshuffle: image[:, :, 1:, 1:], 2
temporal_shift: image, 1
"""


def create_arrays(a: int, b: int, c: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)

    def create_floats(*shape: int) -> Any:
        return rng.uniform(0.1, 0.9, shape).astype(np.float32)

    x, y, batch = create_floats(a, b, c), create_floats(a, b, c), 1 + a // 12
    arrays = {"a": a, "b": b, "c": c, "x": x, "y": y, "row": create_floats(c)}
    arrays |= {"w": create_floats(c, c), "table": create_floats(c, c), "scale": create_floats(12)}
    arrays |= {"d": x.astype("f8"), "h": x.astype("f2"), "z": x + 1j * y, "mask": x > y}
    arrays |= {"i": rng.integers(1, c, x.shape), "ids": rng.permutation(b)}
    arrays |= {"pairs": rng.integers(0, a, (b, 2)), "lengths": np.full(a, b)}
    arrays |= {"q": create_floats(a, b, 3, c // 6), "transposed": create_floats(a, c, b)}
    arrays |= {"image": create_floats(batch, 12, b, c), "kernel": create_floats(12, 12, 3, 3)}
    arrays |= {
        "volume": create_floats(1, 12, a, b // 2, 9),
        "kernel3d": create_floats(12, 12, 3, 3, 3),
    }
    arrays["grid"] = create_floats(batch, b, c, 2) * 2 - 1
    arrays["positive"] = x @ x.transpose(0, 2, 1) + np.eye(b, dtype="f4")
    return arrays


def find_paddle_op(name: str) -> Any:
    modules = [paddle.nn.functional, paddle, paddle.text]
    return next((getattr(module, name) for module in modules if hasattr(module, name)), None)


def list_cases() -> list[tuple[str, str]]:
    calls = [call.strip().split(": ") for call in CALLS.strip().replace("\n", ";").split(";")]
    for name in ops.__all__:
        group, _, _, _, arguments = getattr(ops, name).declaration()
        if group in ("activation", "arithmetic", "math") and find_paddle_op(name):
            sampan_arguments = (
                "x, y" if [argument[0] for argument in arguments[:2]] == ["x", "y"] else "x"
            )
            is_listed = name.startswith(("bitwise", "logical", "where", "masked", "cast", "acosh"))
            is_listed |= name in ("lerp", "polygamma")
            calls += (
                [] if is_listed or name in ("real", "imag", "conj") else [[name, sampan_arguments]]
            )
    return [(name, call) for name, call in calls if name in sys.argv[1:] or not sys.argv[1:]]


def convert_arrays(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [convert_arrays(item, convert) for item in value]
    return convert(value) if isinstance(value, np.ndarray) else value


def measure_speedup(
    name: str, call: str, size: str, named_arrays: dict[str, Any]
) -> tuple[float, str]:
    sampan_arguments, _, paddle_expression = call.partition(" | ")
    arguments = convert_arrays(eval(f"[{sampan_arguments}]", named_arrays), np.ascontiguousarray)
    sampan_call = partial(getattr(ops, name), *arguments)
    if paddle_expression:
        tensors = {
            key: convert_arrays(value, paddle.to_tensor) for key, value in named_arrays.items()
        }
        paddle_call = eval(f"lambda: {paddle_expression}", tensors | {"paddle": paddle})
    else:
        paddle_call = partial(find_paddle_op(name), *convert_arrays(arguments, paddle.to_tensor))
    paddle_time = float("inf")
    for uses_onednn in (True, False):
        paddle.set_flags({"FLAGS_use_onednn": uses_onednn})
        try:
            paddle_time = min(paddle_time, measure_seconds_per_call(paddle_call))
        except (RuntimeError, ValueError, TypeError, OSError):
            continue
    time.sleep(0.21 if size == "large" else 0)  # Wait for Paddle's threads to stop spinning.
    sampan_time = min(measure_seconds_per_call(sampan_call), measure_seconds_per_call(sampan_call))
    return (
        paddle_time / sampan_time,
        f"{name}({sampan_arguments}), {size}: {sampan_time * 1e6:.1f} us",
    )


if __name__ == "__main__":
    paddle.base.core.set_num_threads(len(os.sched_getaffinity(0)))
    paddle.set_flags({"FLAGS_use_stride_kernel": False})
    paddle.set_grad_enabled(False)
    named_arrays = {size: create_arrays(*shape) for size, shape in SIZES.items()}
    for speedup, text in sorted(
        measure_speedup(*case, size, named_arrays[size]) for size in SIZES for case in list_cases()
    ):
        print(f"{speedup:6.2f}x {text}")
