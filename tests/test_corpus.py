"""Third-party exported models, compared with Paddle."""

import json
import os
from pathlib import Path

import numpy as np
import paddle
import pytest
import random_weights
import sampan
from commands import run_cli
from ocr_pages import draw_notice
from oracle import assert_close, create_reference_runner
from paddle.base.proto.framework_pb2 import ProgramDesc

CORPUS = Path(os.environ.get("SAMPAN_CORPUS", "/nonexistent"))
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="SAMPAN_CORPUS is not set")

# The test shapes of each model's main input.
TRAINED_MODELS = {
    "fit-a-line-v1": [(1, 13), (7, 13)],
    "mtcnn-pnet": [(1, 3, 12, 12), (5, 3, 12, 12)],
    "pplcnet-textline-ori-x025": [(1, 3, 80, 160), (5, 3, 80, 160)],
    "ppocr-cls-v2": [(1, 3, 32, 100), (6, 3, 48, 192)],
    "ppocr-rec-en-v2": [(1, 3, 32, 37), (3, 3, 32, 320)],
    "ppocrv3-det-ch": [(1, 3, 32, 32), (2, 3, 160, 224)],
}
TEXT_LINE_SHAPES = [(1, 3, 48, 88), (3, 3, 48, 321)]
PAGE_SHAPES = [(1, 3, 32, 64), (2, 3, 160, 224)]
RANDOM_WEIGHT_MODELS = {
    "lac-bigru-crf": [(3, 17), (1, 5)],
    "ppdoclayout-m": [(1, 3, 640, 640)],
    "ppdoclayout-plus-l": [(1, 3, 800, 800)],
    "pplcnet-doc-ori-pir": [(2, 3, 224, 224)],
    "ppocrv3-rec-ch": TEXT_LINE_SHAPES,
    "ppocrv4-det-ch": PAGE_SHAPES,
    "ppocrv4-rec-ch": TEXT_LINE_SHAPES,
    "ppocrv4-rec-pir": TEXT_LINE_SHAPES,
    "ppocrv5-det-mobile": PAGE_SHAPES,
    "ppocrv5-rec-mobile": TEXT_LINE_SHAPES,
    "ppocrv5-rec-server": TEXT_LINE_SHAPES,
    "slanet-ch": [(1, 3, 488, 488)],
    "slanet-pir": [(1, 3, 488, 488)],
    "uvdoc": [(1, 3, 201, 150)],
}


@pytest.mark.parametrize(
    "name", [name for name in TRAINED_MODELS | RANDOM_WEIGHT_MODELS if name.startswith("ppocrv")]
)
def test_every_layer_of_pp_ocr_has_a_kernel_on_each_device(name):
    report = json.loads(run_cli("inspect", CORPUS / name, "--device=cuda", "--json"))
    assert report["cpu_ops"] == {}
    assert json.loads(run_cli("inspect", CORPUS / name, "--json"))["reference_ops"] == {}
    # The host computes only shapes, and the indices that interpolation reads.
    assert set(report["host_ops"]) <= {"arange", "concat", "dims", "fused_elementwise"}


def create_inputs(model, rng, shape):
    names = [signature.name for signature in model.inputs]
    if names == ["token_ids", "length"]:
        lengths = np.append(shape[1], rng.integers(1, shape[1], shape[0] - 1))
        return {"token_ids": rng.integers(0, 1000, shape), "length": lengths}
    sizes = {"im_shape": shape[2:], "scale_factor": (0.5, 1.5)}
    # Pooling would average out white noise, so the image has patches at several scales.
    image = np.zeros(shape)
    for patch_size in [1, 8, 64, 1024]:
        patches = np.ix_(
            *(np.arange(n) // (patch_size if i > 1 else 1) for i, n in enumerate(shape))
        )
        image += rng.normal(0, 0.7, shape)[patches]
    return {n: np.float32([sizes[n]] * shape[0] if n in sizes else image) for n in names}


def compute_max_difference(first, second):
    """Return the largest relative difference between the outputs of two runs."""
    pairs = list(zip(first.values(), second.values(), strict=True))
    if pairs[0][0].shape[1:] == (6,):
        # Any noise reorders a detector's boxes, so only their scores are compared.
        pairs = [[np.sort(boxes[:, 1]) for boxes in pairs[0]]]
    return max(
        np.linalg.norm(x - y) / (np.linalg.norm(x) + 1e-30) if x.shape == y.shape else 1.0
        for x, y in pairs
    )


def load_input_sensitive_model(name, directory, rng):
    """Seed with the lowest gain at which two inputs' outputs differ by ten times the tolerance."""
    (program,) = [p for p in (CORPUS / name).iterdir() if p.suffix in (".json", ".pdmodel")]
    for gain in np.geomspace(0.8, 4, 12):
        model = sampan.load(random_weights.write_random_weight_model(program, directory, gain))
        first, second = (create_inputs(model, rng, RANDOM_WEIGHT_MODELS[name][0]) for _ in range(2))
        if compute_max_difference(model.run(first), model.run(second)) > 0.003:
            break
    run_reference = create_reference_runner(directory)
    assert compute_max_difference(run_reference(first), run_reference(second)) > 0.003
    return model, run_reference


@pytest.mark.parametrize("name", TRAINED_MODELS)
def test_trained_model_matches_paddle(name, rng):
    model, run_reference = sampan.load(CORPUS / name), create_reference_runner(CORPUS / name)
    for shape in TRAINED_MODELS[name]:
        inputs = create_inputs(model, rng, shape)
        if "det" in name:
            # Add stripes: noise contains no text, and an all-zero output would test nothing.
            inputs["x"] = np.float32(
                np.sign(inputs["x"]) * (np.arange(shape[2])[:, None] % 24 < 12)
            )
        assert_close(model.run(inputs), run_reference(inputs), 1e-4)


@pytest.mark.parametrize("name", RANDOM_WEIGHT_MODELS)
def test_random_weight_model_matches_paddle(name, tmp_path, rng):
    model, run_reference = load_input_sensitive_model(name, tmp_path, rng)
    for shape in RANDOM_WEIGHT_MODELS[name]:
        inputs = create_inputs(model, rng, shape)
        actual, expected = model.run(inputs), run_reference(inputs)
        if "layout" in name:
            # Boxes whose scores differ by a rounding error may be in either order.
            for outputs in (actual, expected):
                boxes = outputs["fetch_name_0"]
                boxes[:] = boxes[np.lexsort([boxes[:, 2], boxes[:, 0]])]
        assert_close(actual, expected, 3e-4)


def create_notice_input(size):
    page = draw_notice(["Harbour market", "Morning departure", "Bring your passport"])
    return {"x": np.float32(page.convert("RGB").resize(size)).transpose(2, 0, 1)[None] / 127.5 - 1}


@pytest.mark.parametrize("name", ["ppocr-cls-slim", "ppocrv3-rec-slim"])
def test_quantized_model_matches_paddle(name, tmp_path):
    directory = CORPUS / name
    if not (directory / "inference.pdiparams").exists():
        program = directory / "inference.pdmodel"
        directory = random_weights.write_random_weight_model(program, tmp_path, 2)
    inputs = create_notice_input((192, 48))
    expected = create_reference_runner(directory)(inputs)
    assert np.ptp(*expected.values()) > 0
    assert_close(sampan.load(directory).run(inputs), expected, 5e-2)


def test_quantized_detector_matches_paddle_in_its_first_layers(tmp_path):
    directory = CORPUS / "ppocrv3-det-slim"
    program = ProgramDesc.FromString((directory / "inference.pdmodel").read_bytes())
    (fetch,) = (op for op in program.blocks[0].ops if op.type == "fetch")
    fetch.inputs[0].arguments[0] = "hardswish_1.tmp_0"
    (tmp_path / "inference.pdmodel").write_bytes(program.SerializeToString())
    (tmp_path / "inference.pdiparams").symlink_to(directory / "inference.pdiparams")
    inputs = create_notice_input((320, 256))
    assert_close(sampan.load(tmp_path).run(inputs), create_reference_runner(tmp_path)(inputs), 5e-2)


def test_quantized_detector_matches_paddle_within_its_sensitivity(rng):
    # One activation that rounds the other way changes this model's output by about 0.1, so the
    # bound is Paddle's own response to noise that is far below one quantisation step.
    directory = CORPUS / "ppocrv3-det-slim"
    run_reference = create_reference_runner(directory)
    inputs = create_notice_input((320, 256))
    noise = np.float32(rng.normal(0, 1e-4, inputs["x"].shape))
    (expected,) = run_reference(inputs).values()
    (perturbed,) = run_reference({"x": inputs["x"] + noise}).values()
    (actual,) = sampan.load(directory).run(inputs).values()
    assert np.linalg.norm(actual - expected) < 2 * np.linalg.norm(perturbed - expected)
    assert np.mean((actual > 0.3) != (expected > 0.3)) < 0.1 * np.mean(expected > 0.3)


def test_a_program_without_weights_takes_either_branch():
    model = sampan.load(CORPUS / "ifelse-pir")
    with paddle.pir_utils.IrGuard():
        executor = paddle.static.Executor()
        program, _, fetches = paddle.static.load_inference_model(
            str(CORPUS / "ifelse-pir/model"), executor
        )
        for numbers in [(1, 5), (0, 5), (2, 0), (-3, 1)]:
            inputs = {str(index): np.array(number) for index, number in enumerate(numbers)}
            assert_close(list(model.run(inputs).values()), executor.run(program, inputs, fetches))


@pytest.mark.parametrize("classifier", ["ppocr-cls-v2", "pplcnet-textline-ori-x025"])
@pytest.mark.parametrize("angle", [0, 180])
def test_ocr_with_older_models(classifier, angle):
    ocr = sampan.pipeline(
        "ocr",
        detector=CORPUS / "ppocrv3-det-ch",
        recognizer=CORPUS / "ppocr-rec-en-v2",
        dictionary=CORPUS / "dicts/en_dict.txt",
        line_orientation=CORPUS / classifier,
    )
    lines = ["Harbour market", "Morning departure", "Bring your passport"]
    [page] = ocr(draw_notice(lines).rotate(angle))
    assert "".join(page["text"].split()) == "".join(lines).replace(" ", "")


def test_lac_segmentation_matches_paddle():
    directory = CORPUS / "lac-seg-v1"
    lines = (directory / "conf/word.dic").read_text("utf-8").split("\n")
    ids = {
        word: int(number) for number, _, word in (line.partition("\t") for line in lines if line)
    }
    text = (CORPUS / "text/zh-gsdsimp.bio").read_text("utf-8").split("\n\n")[:200]
    sentences = ["".join(line.split("\t")[0] for line in sentence.split("\n")) for sentence in text]
    words = np.array([[ids.get(char, ids["OOV"])] for char in "".join(sentences)])
    offsets = np.cumsum([0, *map(len, sentences)]).tolist()
    inputs = {"words": words, "words.lod": offsets}

    expected = create_reference_runner(directory)(inputs)
    assert len(np.unique(*expected.values())) > 1
    assert_close(create_reference_runner(directory, sampan.inference)(inputs), expected, 0)
    assert sampan.load(directory).run(inputs)["save_infer_model/scale_0.lod"].tolist() == offsets
    with pytest.raises(sampan.InputError, match=r"words\.lod"):
        sampan.load(directory).run({"words": words})
    with pytest.raises(sampan.InputError):
        sampan.load(directory).run({"words": words, "words.lod": [0, 5, 3]})
