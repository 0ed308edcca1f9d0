"""Paddle's less common ops, exported by both versions of Paddle and compared with each."""

import json

import export_operators
import numpy as np
import pytest
import sampan
from commands import run_cli
from export_operators import SIZES, create_inputs
from operator_cases import PADDLE_2_CASES, PADDLE_3_CASES, QUANTIZED_LAYERS, RANDOM_CASES
from oracle import assert_close, run_exporter, select_inputs
from sampan import ops


@pytest.fixture(scope="module")
def paddle_3_exports(tmp_path_factory):
    return run_exporter(export_operators, tmp_path_factory.mktemp("json"))


@pytest.fixture(scope="module")
def paddle_2_exports(tmp_path_factory, paddle_2_python):
    return run_exporter(export_operators, tmp_path_factory.mktemp("pdmodel"), paddle_2_python)


def run_case(model, size):
    outputs = model.run(select_inputs(model, create_inputs(*size)))
    return [array for name, array in outputs.items() if not name.endswith(".lod")]


def assert_matches_paddle(directory):
    model = sampan.load(directory)
    for index, size in enumerate(SIZES):
        assert_close(run_case(model, size), list(np.load(directory / f"{index}.npz").values()))


@pytest.mark.parametrize("expression", PADDLE_3_CASES)
def test_paddle_3_export_matches_paddle(paddle_3_exports, expression):
    assert_matches_paddle(paddle_3_exports / str(PADDLE_3_CASES.index(expression)))


@pytest.mark.parametrize("expression", PADDLE_2_CASES)
def test_paddle_2_export_matches_paddle(paddle_2_exports, expression):
    assert_matches_paddle(paddle_2_exports / str(PADDLE_2_CASES.index(expression)))


@pytest.mark.parametrize("expression", QUANTIZED_LAYERS)
def test_quantization_is_fused_into_the_layer(paddle_2_exports, expression):
    directory = paddle_2_exports / str(PADDLE_2_CASES.index(expression))
    assert (
        "quantized_conv2d" in json.loads(run_cli("inspect", directory, "--json"))["optimized_ops"]
    )


@pytest.mark.parametrize("expression", RANDOM_CASES)
def test_random_op_has_paddles_distribution(paddle_3_exports, expression):
    directory = paddle_3_exports / str(len(PADDLE_3_CASES) + RANDOM_CASES.index(expression))
    model = sampan.load(directory)
    sampan.seed(3)
    first, second = (run_case(model, SIZES[0])[:-1] for _ in range(2))
    sampan.seed(3)
    assert_close(run_case(model, SIZES[0])[:-1], first, 0)
    references = list(np.load(directory / "0.npz").values())[:-1]
    for actual, redrawn, expected in zip(first, second, references, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert not np.array_equal(actual, redrawn)
        # Each column of a tall result has a distribution of its own.
        axis = 0 if len(actual) > 1000 else None
        for statistic in (np.mean, np.std):
            difference = statistic(actual, axis) - statistic(expected, axis)
            assert np.all(np.abs(difference) < 0.08 * expected.std(axis))


def test_an_explicit_seed_fixes_the_numbers():
    first, second, other = (ops.gaussian([50], seed=seed) for seed in (7, 7, 8))
    assert first.tolist() == second.tolist() != other.tolist()


@pytest.mark.parametrize("shape", [(5, 5), (6, 3), (3, 6), (2, 0, 3)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("full_matrices", [False, True])
def test_svd_of_a_rank_deficient_matrix(rng, shape, dtype, full_matrices):
    matrix = (rng.normal(size=(*shape[:-1], 2)) @ rng.normal(size=(2, shape[-1]))).astype(dtype)
    left, values, right = ops.svd(matrix, full_matrices)
    count = values.shape[-1]
    product = left[..., :count] * values[..., None, :] @ right[..., :count, :]
    np.testing.assert_allclose(product, matrix, atol=1e-5)
    for vectors in (left, right.swapaxes(-1, -2)):
        gram = vectors.conj().swapaxes(-1, -2) @ vectors
        np.testing.assert_allclose(gram - np.eye(gram.shape[-1]), 0, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.inverse(np.zeros((2, 2), "f4")), "singular"),
        (lambda: ops.cholesky(-np.eye(2, dtype="f4")), "positive"),
        (lambda: ops.det(np.ones((2, 3), "f4")), "square"),
        (lambda: ops.kthvalue(np.ones(3, "f4"), 4), "4"),
        (lambda: ops.bincount(np.array([1, -1])), "negative"),
        (lambda: ops.unfold(np.ones((1, 1, 2, 2), "f4"), [3]), "smaller than one window"),
    ],
)
def test_invalid_operands_are_errors(call, message):
    with pytest.raises(sampan.Error, match=message):
        call()
