"""MPNet, ELECTRA, DeBERTa-v3, ModernBERT, Nomic and GTE, against transformers' saved outputs."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sampan
from commands import run_cli
from oracle import assert_close, create_reference_runner, select_inputs

FIXTURES = Path(__file__).parent / "fixtures/families"
FAMILIES = sorted(path.name for path in FIXTURES.iterdir() if path.is_dir())


def read_case(name):
    case = dict(np.load(FIXTURES / name / "case.npz"))
    return case | {"token_type_ids": case["input_ids"] * 0}


def assert_matches_case(outputs, case, tolerance=1e-5):
    """The outputs at padding positions are unspecified."""
    is_token = case["attention_mask"] == 1
    for name, actual in outputs.items():
        rows = is_token if actual.shape[:2] == is_token.shape else slice(None)
        assert_close(actual[rows], case[name][rows], tolerance)


def copy_with_config(name, directory, **changes):
    shutil.copytree(FIXTURES / name, directory, dirs_exist_ok=True)
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | changes))
    return directory


@pytest.mark.parametrize("name", FAMILIES)
def test_family_matches_transformers_without_padding(name):
    model, case = sampan.load(FIXTURES / name), read_case(name)
    assert_matches_case(model.run(select_inputs(model, case)), case)
    report = model.report()
    assert report["packing"]["applies"]
    assert report["reference_ops"] == {}
    assert (
        report["optimized_ops"]["fused_attention"] == report["optimized_ops"]["fused_feedforward"]
    )
    run_cli("check", FIXTURES / name, "--batch", 3, "--length", 70)


@pytest.mark.parametrize("name", FAMILIES)
def test_saved_family_runs_in_paddle(name, tmp_path):
    model, case = sampan.load(FIXTURES / name), read_case(name)
    model.save(tmp_path / "inference")
    outputs = create_reference_runner(tmp_path)(case)
    assert_matches_case(
        dict(zip((s.name for s in model.outputs), outputs.values(), strict=True)), case
    )


@pytest.mark.parametrize("name", ["deberta-unbucketed", "modernbert-biased", "nomic"])
def test_mask_with_gaps_matches_the_plain_ops(name, tmp_path, rng):
    model, case = sampan.load(FIXTURES / name), read_case(name)
    case["attention_mask"] = (rng.random(case["input_ids"].shape) < [[0.7], [0], [0.05]]).astype(
        "i8"
    )
    model.save(tmp_path / "inference")
    inputs = select_inputs(model, case)
    assert_close(model.run(inputs), sampan.load(tmp_path).run(inputs))


@pytest.mark.parametrize("name", ["modernbert", "nomic", "deberta"])
def test_memory_is_linear_in_the_length(name):
    script = f"""
import resource, numpy as np, sampan
model = sampan.load({str(FIXTURES / name)!r})
model.run({{s.name: np.ones((1, 8192), "i8") for s in model.inputs}})
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    # One head's scores alone would take 256 MiB.
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 150 << 10


def test_nomic_reads_its_original_configuration(tmp_path):
    config = {"model_type": "nomic_bert", "architectures": ["NomicBertModel"], "n_embd": 16}
    config |= {"n_head": 2, "n_layer": 2, "n_inner": 12, "rotary_emb_base": 1000, "prenorm": False}
    config |= {"rotary_scaling_factor": None, "auto_map": {"AutoModel": "modeling.NomicBertModel"}}
    (copy_with_config("nomic", tmp_path) / "config.json").write_text(json.dumps(config))
    model, case = sampan.load(tmp_path), read_case("nomic")
    assert_matches_case(model.run(select_inputs(model, case)), case)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("nomic", {"prenorm": True}, "prenorm"),
        ("nomic", {"rotary_emb_fraction": 0.5}, "rotary_emb_fraction"),
        ("gte", {"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ("gte", {"rope_scaling": {"type": "ntk", "mixed_b": 0.5}}, "mixed_b"),
        ("deberta", {"conv_kernel_size": 3}, "conv_kernel_size"),
        ("deberta", {"share_att_key": False}, "share_att_key"),
        ("modernbert-biased", {"mlp_bias": False}, "bias that the configuration disables"),
    ],
)
def test_unimplemented_setting_is_refused(name, changes, message, tmp_path):
    with pytest.raises(sampan.ModelError, match=message):
        sampan.load(copy_with_config(name, tmp_path, **changes))


def test_pytorch_model_bin_loads(tmp_path):
    shutil.copy(FIXTURES / "mpnet/config.json", tmp_path)
    weights = Path(shutil.copy(FIXTURES / "mpnet.bin", tmp_path / "pytorch_model.bin"))
    model, case = sampan.load(tmp_path), read_case("mpnet")
    assert_matches_case(model.run(select_inputs(model, case)), case)
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(sampan.ModelError, match="truncated"):
        sampan.load(tmp_path)
    weights.write_bytes(pickle.dumps({"x": Path("x")}, 2))
    with pytest.raises(sampan.ModelError, match="not allowed in a weights file"):
        sampan.load(tmp_path)
