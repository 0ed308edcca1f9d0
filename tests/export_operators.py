"""Exports each of `operator_cases` with the installed Paddle, and saves that Paddle's results."""

import re
import sys
from pathlib import Path

import numpy as np
import paddle
from operator_cases import PADDLE_2_CASES, PADDLE_3_CASES, RANDOM_CASES
from oracle import create_reference_runner

# The batch size and the length of each call.
SIZES = [(3, 4), (2, 9)]
# The number of leading axes whose size varies, where it is not one.
DYNAMIC_AXES = {"x": 2, "i": 2}


def create_inputs(batch, length):
    """Return the tensors that expressions can name. `n` counts each image's boxes in `r`."""
    rng = np.random.default_rng(length)
    counts = rng.integers(3, 7, batch)
    corners = rng.uniform(0, 4, (counts.sum(), 2))
    floats = {
        "x": rng.normal(size=(batch, length, 6)),
        "m": rng.normal(size=(batch, 4, 9, 8)),
        "v": rng.normal(size=(batch, 4, 5, 6, 7)),
        "a": rng.normal(size=(batch, 4, 4)) + 3 * np.eye(4),
        "r": np.hstack([corners, corners + rng.uniform(0.5, 5, corners.shape)]),
        "s": rng.normal(size=(counts.sum(), 6)),
    }
    return {
        **{name: array.astype("f4") for name, array in floats.items()},
        "i": rng.integers(0, 4, (batch, length)),
        "n": counts.astype("i4"),
        "s.lod": np.cumsum([0, *counts]),
    }


def create_weight(*shape):
    return paddle.assign(np.random.default_rng(shape).normal(size=shape).astype("f4"))


def create_anchors(*shape):
    corners = create_weight(*shape, 2).abs() * 20
    return paddle.concat([corners, corners + create_weight(*shape, 1).abs() * 20], -1)


def append_op(name, inputs, outputs, **attributes):
    """Append an op that has no Python function, in Paddle 2."""
    block = paddle.static.default_main_program().global_block()
    results = {output: block.create_var(dtype="float32") for output in outputs.split()}
    block.append_op(type=name, inputs=inputs, outputs=results, attrs=attributes)
    return list(results.values())


def quantize_activation(x):
    inputs = {"X": x, "InScale": paddle.assign(np.float32([2.5]))}
    name = "fake_quantize_dequantize_moving_average_abs_max"
    return append_op(name, inputs, "Out OutScale", is_test=True)[0]


def quantize_weight(weight, axis=0):
    name = "fake_channel_wise_quantize_dequantize_abs_max"
    return append_op(name, {"X": weight}, "Out OutScale", quant_axis=axis)[0]


EVAL_GLOBALS = {
    "paddle": paddle,
    "C": paddle._C_ops,
    "F": paddle.nn.functional,
    "G": paddle.geometric,
    "L": paddle.linalg,
    "N": paddle.static.nn,
    "S": paddle.signal,
    "V": paddle.vision.ops,
    "anchors": create_anchors,
    "flatten": paddle.utils.flatten,
    "gram": lambda a: paddle.matmul(a, a, transpose_y=True),
    "image_size": lambda n: paddle.stack([n * 10, n * 12], 1),
    "op": append_op,
    "q": quantize_activation,
    "qw": quantize_weight,
    "shift": lambda m, channels: paddle.nn.functional.conv2d(m, create_weight(channels, 4, 1, 1)),
    "w": create_weight,
}


def export_case(expression, directory):
    calls = [create_inputs(*size) for size in SIZES]
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        inputs = {}
        for name in sorted({"x", *re.findall(r"(?<!['.\w])[imvarns]\b(?!=)", expression)}):
            array, dynamic_count = calls[0][name], DYNAMIC_AXES.get(name, 1)
            shape = [-1] * dynamic_count + list(array.shape[dynamic_count:])
            inputs[name] = paddle.static.data(name, shape, array.dtype, int(name == "s"))
        outputs = eval(f"[{expression}]", EVAL_GLOBALS | inputs)
        # Paddle's predictor needs a weights file and an input.
        outputs.append(paddle.static.create_parameter([1], "float32") * inputs["x"][0, 0, 0])
        executor = paddle.static.Executor()
        executor.run(paddle.static.default_startup_program())
        paddle.static.save_inference_model(
            str(directory / "inference"), list(inputs.values()), outputs, executor
        )
    for index, call in enumerate(calls):
        np.savez(directory / f"{index}.npz", *create_reference_runner(directory)(call).values())


if __name__ == "__main__":
    paddle.enable_static()
    cases = PADDLE_2_CASES if paddle.__version__.startswith("2") else PADDLE_3_CASES + RANDOM_CASES
    for case_index, case in enumerate(cases):
        export_case(case, Path(sys.argv[1], str(case_index)))
