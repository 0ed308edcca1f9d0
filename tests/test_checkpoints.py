"""Checkpoint loading: every architecture, head and weight format, and invalid files."""

import json
import os
import pickle

import ml_dtypes
import numpy as np
import paddle
import pytest
import sampan
from commands import run_cli
from export_checkpoints import FAMILIES, HEADS
from oracle import assert_close, create_token_batch, select_inputs
from safetensors.numpy import load_file, save_file

CLASSIFIER = "Bert-ForSequenceClassification"
WEIGHTS = "model_state.pdparams"


def run_checkpoint(directory):
    model = sampan.load(directory)
    return model.run(select_inputs(model, create_token_batch(np.random.default_rng(0), 3, 11)))


def load_state(directory):
    return paddle.load(str(directory / WEIGHTS), return_numpy=True)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_match_paddlenlp_in_a_padded_batch(checkpoints, family, head):
    directory = checkpoints / f"{family}-{head}"
    model, cases = sampan.load(directory), json.loads((directory / "expected.json").read_text())
    lengths = np.array([len(case["ids"]) for case in cases])
    ids = np.array([np.pad(case["ids"], (0, max(lengths) - len(case["ids"]))) for case in cases])
    # With no mask, PaddleNLP's ERNIE-M masks id 0.
    mask = ids != 0 if family == "ErnieM" else np.arange(max(lengths)) < lengths[:, None]
    arrays = {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": mask}
    outputs = model.run(select_inputs(model, arrays)).values()
    for row, case in enumerate(cases):
        for actual, expected in zip(outputs, case["outputs"], strict=True):
            np.testing.assert_allclose(actual[row, : len(expected)], expected, atol=1e-4)
    report = model.report()
    assert report["optimized_ops"]["fused_feedforward"] == report["packing"]["blocks"] == 2
    assert report["embedding_tables"] == [
        {"Ernie3": 4, "ErnieM": 2, "DistilBert": 2}.get(family, 3)
    ]


@pytest.mark.parametrize("family", ["Bert", "DistilBert"])
def test_transformers_layout_loads(checkpoints, copy_checkpoint, family):
    directory = copy_checkpoint(
        f"{family}-torch", layer_norm_eps=1e-3 if family == "Bert" else None
    )
    assert_close(
        run_checkpoint(directory),
        run_checkpoint(checkpoints / f"{family}-ForSequenceClassification"),
    )


def test_shards_and_tensorflow_names_load(copy_checkpoint):
    directory = copy_checkpoint("Bert-torch")
    expected, shards = run_checkpoint(directory), {}
    for index, (name, value) in enumerate(load_file(directory / "model.safetensors").items()):
        name = name.replace("LayerNorm.weight", "LayerNorm.gamma")
        shards.setdefault(f"model-{index % 2}.safetensors", {})[
            name.replace("LayerNorm.bias", "LayerNorm.beta")
        ] = value
    (directory / "model.safetensors").unlink()
    for file, tensors in shards.items():
        save_file(tensors, directory / file)
    weight_map = {name: file for file, tensors in shards.items() for name in tensors}
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert_close(run_checkpoint(directory), expected, 0)
    (directory / "model.safetensors.index.json").write_text(
        '{"weight_map": {"x": "../x.safetensors"}}'
    )
    with pytest.raises(
        sampan.ModelError, match=r"not a \.safetensors or \.bin file in this directory"
    ):
        run_checkpoint(directory)


@pytest.mark.parametrize("protocol", [2, 3, 4])
@pytest.mark.parametrize("form", ["arrays", "fortran", "tensors", "mixed"])
def test_every_paddle_pickle_format_loads(copy_checkpoint, protocol, form):
    directory = copy_checkpoint(CLASSIFIER)
    expected, state = run_checkpoint(directory), load_state(directory)
    convert = {"arrays": np.asarray, "fortran": np.asfortranarray}.get(form, paddle.to_tensor)
    state = {name: convert(value) for name, value in state.items()}
    paddle.save(
        state | ({"step": 3, "rate": 0.1} if form == "mixed" else {}),
        str(directory / WEIGHTS),
        protocol,
    )
    assert_close(run_checkpoint(directory), expected, 0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_weights_run_in_float32(copy_checkpoint, dtype):
    directory = copy_checkpoint(CLASSIFIER)
    state = {name: value.astype(dtype) for name, value in load_state(directory).items()}
    paddle.save(
        {name: value.astype("f4") for name, value in state.items()}, str(directory / WEIGHTS)
    )
    expected, stored = run_checkpoint(directory), np.float16 if dtype is np.float16 else np.uint16
    paddle.save(
        {name: value.view(stored) for name, value in state.items()}, str(directory / WEIGHTS)
    )
    assert_close(run_checkpoint(directory), expected)


def test_paddlenlp_2_4_config_loads(copy_checkpoint):
    directory = copy_checkpoint("Ernie3-ForTokenClassification")
    expected, config = (
        run_checkpoint(directory),
        json.loads((directory / "config.json").read_text()),
    )
    (directory / "config.json").unlink()
    dropped_keys = ["architectures", "model_type", "paddlenlp_version", "id2label"]
    encoder = {k: v for k, v in config.items() if k not in dropped_keys} | {
        "init_class": "ErnieModel"
    }
    legacy_config = {"init_args": [encoder], "init_class": "ErnieForTokenClassification"}
    (directory / "model_config.json").write_text("\ufeff" + json.dumps(legacy_config))
    assert_close(run_checkpoint(directory), expected, 0)


@pytest.mark.parametrize("call", [(os.mkdir, "{}"), (eval, "__import__('os').mkdir('{}')")])
def test_pickle_is_never_executed(copy_checkpoint, tmp_path, call):
    class MaliciousObject:
        def __reduce__(self):
            return call[0], (call[1].format(tmp_path / "executed"), {})

    directory = copy_checkpoint(CLASSIFIER)
    (directory / WEIGHTS).write_bytes(pickle.dumps({"weight": MaliciousObject()}, 4))
    with pytest.raises(sampan.ModelError, match=r"references .posix\.mkdir|calls `eval`"):
        sampan.load(directory)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, '"model_type" is "gpt2"'),
        (
            {"position_embedding_type": "relative_key"},
            '"position_embedding_type" is "relative_key"',
        ),
        ({"hidden_act": "mish"}, '"hidden_act" is "mish"'),
        ({"is_decoder": True}, '"is_decoder" is true'),
        ({"architectures": ["BertForMultipleChoice"]}, "BertForMultipleChoice"),
        ({"hidden_size": "wide"}, '"hidden_size" is invalid'),
        ({"num_attention_heads": 5}, "5 attention heads"),
        (
            {"num_hidden_layers": 10**9},
            '"bert.encoder.layers.2.self_attn.q_proj.weight" is missing',
        ),
        ({"intermediate_size": 50}, r"linear1.weight. has shape \[32, 48\], .* needs \[32, 50\]"),
        ({"id2label": {"0": "a"}}, r"classifier.weight. has shape \[32, 5\]"),
    ],
)
def test_invalid_config_error_names_the_setting(copy_checkpoint, changes, message):
    with pytest.raises(sampan.ModelError, match=message):
        sampan.load(copy_checkpoint(CLASSIFIER, **changes))


def test_unused_layer_is_rejected(copy_checkpoint):
    directory = copy_checkpoint(CLASSIFIER)
    paddle.save(load_state(directory) | {"lstm.weight": np.ones(3, "f4")}, str(directory / WEIGHTS))
    with pytest.raises(sampan.ModelError, match=r'"lstm\.weight" belongs to no layer'):
        sampan.load(directory)


@pytest.mark.parametrize(
    ("name", "file"), [(CLASSIFIER, WEIGHTS), ("Bert-torch", "model.safetensors")]
)
def test_corrupt_weights_error_names_the_file(copy_checkpoint, name, file):
    directory = copy_checkpoint(name)
    contents = (directory / file).read_bytes()
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    for corrupt, message in [(contents[:-9], "truncated"), (pointer, "Git LFS"), (b"", "empty")]:
        (directory / file).write_bytes(corrupt)
        with pytest.raises(sampan.ModelError, match=f"{file}: .*{message}"):
            sampan.load(directory)


def test_inspect_and_check_accept_a_checkpoint(checkpoints):
    report = json.loads(run_cli("inspect", checkpoints / CLASSIFIER, "--json"))
    assert report["optimized_ops"]["fused_attention"] == 2
    assert 'Output "logits" agrees' in run_cli("check", checkpoints / CLASSIFIER)
