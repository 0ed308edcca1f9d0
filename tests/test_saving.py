"""Models that `Model.save` writes load in sampan and in Paddle."""

import resource
import signal

import numpy as np
import pytest
import sampan
from export_checkpoints import FAMILIES
from export_expressions import CASES, create_inputs, export_case
from oracle import assert_close, create_reference_runner, create_token_batch, select_inputs
from sampan import ops


def assert_round_trip(model, directory, *batches):
    model.save(directory / "inference")
    for run in (sampan.load(directory).run, create_reference_runner(directory)):
        for batch in batches:
            with np.errstate(invalid="ignore"):
                assert_close(run(batch), model.run(batch))


@pytest.mark.parametrize("expression", [case for case in CASES if "fft" not in case])
def test_expression_round_trips(tmp_path, rng, expression):
    model = sampan.load(export_case(expression, tmp_path / "old"))
    assert_round_trip(model, tmp_path / "new", create_inputs(rng, 3, 4), create_inputs(rng, 2, 9))


@pytest.mark.parametrize(
    "name", [*(f"{f}-ForSequenceClassification" for f in FAMILIES), "Bert-torch", "UIE"]
)
def test_checkpoint_round_trips(checkpoints, tmp_path, rng, name):
    model = sampan.load(checkpoints / name)
    assert_round_trip(model, tmp_path, select_inputs(model, create_token_batch(rng, 3, 7)))
    assert sampan.load(tmp_path).report()["packing"]["blocks"] == 2


def test_fused_and_image_ops_round_trip(tmp_path, rng):
    layer = sampan.FusedTransformerEncoderLayer(8, 2, 16).eval()

    def function(parameters, inputs):
        layer.set_state_dict({k: v for k, v in parameters.items() if k != "filter"})
        x, rows = layer(inputs["x"]), np.array([1, 0, 1])
        image = ops.conv2d(x[:, None], parameters["filter"], np.ones(2, "f4"), padding=1)
        pooled = ops.max_pool2d(image, 2) + ops.adaptive_avg_pool2d(image, 1)
        written = ops.index_write(x, rows, 1, -x[:, :1]) + ops.index_add(x, rows, -1, 2.0)
        return {
            "pooled": pooled,
            "written": written,
            "top": ops.topk(x, 2)[1],
            "rows": x[:, rows[None]],
        }

    parameters = layer.state_dict() | {"filter": rng.normal(size=(2, 1, 3, 3)).astype("f4")}
    batches = [{"x": rng.normal(size=(2, length, 8)).astype("f4")} for length in (4, 7)]
    assert_round_trip(sampan.build(function, parameters, batches[0]), tmp_path / "模型 1", *batches)


def test_negative_axes_round_trip(tmp_path, rng):
    def function(parameters, inputs):
        x = inputs["x"] * parameters["scale"]
        results = [ops.split(x, 2, -1)[1], ops.split(x, [1, 3], -2)[1], ops.concat([x, x], -2)]
        results += [ops.stack([x, x], -2), ops.unsqueeze(x, -2), ops.flatten(x, -2, -1)]
        results += [ops.topk(x, 2, -2)[0], ops.flip(x, [-2]), ops.transpose(x, [0, -1, -2])]
        reductions = [ops.sum, ops.mean, ops.max, ops.prod, ops.argmax, ops.cumsum, ops.softmax]
        results += [reduce(x, -2) for reduce in reductions]
        return {str(index): result for index, result in enumerate(results)}

    batch = {"x": rng.normal(size=(3, 4, 6)).astype("f4")}
    model = sampan.build(function, {"scale": np.ones(6, "f4")}, batch)
    assert_round_trip(model, tmp_path, batch)


def test_failed_save_keeps_the_old_model(tmp_path, tiny_model, tiny_inputs):
    def read_directory():
        return {file.name: file.is_file() and file.read_bytes() for file in tmp_path.iterdir()}

    tiny_model.save(tmp_path)
    original_files, loaded_model = read_directory(), sampan.load(tmp_path)
    negated_model = tiny_model.with_parameters(
        {name: -value for name, value in tiny_model.parameters().items()}
    )
    dropout_model = sampan.build(
        lambda _, inputs: {"y": ops.dropout(inputs["x"])}, {}, {"x": np.ones(2)}
    )
    with pytest.raises(sampan.ModelError, match="random_seed: the op has no equivalent"):
        dropout_model.save(tmp_path)

    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (len(original_files["inference.pdiparams"]) - 1, limits[1])
    )
    try:
        with pytest.raises(sampan.ModelError, match="too large"):
            negated_model.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert read_directory() == original_files

    (tmp_path / "inference.json").unlink()
    (tmp_path / "inference.json").mkdir()
    with pytest.raises(sampan.ModelError, match="directory"):
        negated_model.save(tmp_path)
    assert read_directory() == original_files | {"inference.json": False}

    (tmp_path / "inference.json").rmdir()
    negated_model.save(tmp_path)
    assert_close(loaded_model.run(tiny_inputs), tiny_model.run(tiny_inputs), 0)
    assert_close(sampan.load(tmp_path).run(tiny_inputs), negated_model.run(tiny_inputs))
