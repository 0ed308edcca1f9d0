"""Saves a tiny seeded checkpoint of each newer family, with transformers' outputs for it.

python tests/peers/save_families.py tests/fixtures/families
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

SIZES = {
    "vocab_size": 64,
    "hidden_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "intermediate_size": 12,
    "max_position_embeddings": 160,
    "pad_token_id": 1,
}
SPECIAL_IDS = {"bos_token_id": 2, "eos_token_id": 3, "cls_token_id": 2, "sep_token_id": 3}
DEBERTA = {
    "relative_attention": True,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 16,
}
MODERNBERT = {"local_attention": 14, "num_hidden_layers": 3, "global_attn_every_n_layers": 2}
MODERNBERT |= SPECIAL_IDS
BIASES = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
LINEAR_ROPE = {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 1.5}}

# The name of each directory, with the model's class and its settings.
CASES = {
    "mpnet": ("MPNetForSequenceClassification", {}),
    "electra": ("ElectraForSequenceClassification", {"embedding_size": 8}),
    "deberta": ("DebertaV2ForSequenceClassification", DEBERTA),
    "deberta-unbucketed": (
        "DebertaV2ForQuestionAnswering",
        DEBERTA
        | {"position_buckets": -1, "max_relative_positions": 9, "pos_att_type": "p2c"}
        | {"position_biased_input": True, "type_vocab_size": 2, "norm_rel_ebd": "none"},
    ),
    "modernbert": (
        "ModernBertForSequenceClassification",
        MODERNBERT | {"classifier_pooling": "mean"},
    ),
    "modernbert-biased": ("ModernBertForTokenClassification", MODERNBERT | BIASES),
    "nomic": ("NomicBertModel", {}),
    "gte": ("GteForSequenceClassification", LINEAR_ROPE | {"type_vocab_size": 0}),
}


def create_model(class_name, settings):
    """Every weight is random, since initial biases and norms would hide errors."""
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**SIZES | settings)).eval()
    for name, parameter in model.named_parameters():
        is_scale = "norm" in name.lower() and name.endswith("weight")
        parameter.data = torch.randn_like(parameter) * 0.3 + is_scale
    return model


def create_inputs(lengths):
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    ids = np.random.default_rng(0).integers(4, SIZES["vocab_size"], mask.shape)
    return {"input_ids": np.where(mask, ids, 1), "attention_mask": mask.astype(np.int64)}


def run_model(model, inputs):
    with torch.no_grad():
        outputs = model(**{name: torch.tensor(array) for name, array in inputs.items()})
    return {name: tensor.numpy() for name, tensor in outputs.items()}


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for case_name, case in CASES.items():
        case_model, case_inputs = create_model(*case), create_inputs([150, 1, 37])
        case_model.save_pretrained(root / case_name)
        outputs = run_model(case_model, case_inputs)
        np.savez_compressed(root / case_name / "case.npz", **case_inputs, **outputs)

    matrix = torch.arange(12.0).reshape(3, 4)
    tensors = {"transposed": matrix.T, "row": matrix[1], "half": matrix.half(), "step": 3}
    tensors |= {"parameter": torch.nn.Parameter(matrix), "ids": torch.arange(3).expand(2, 3)}
    torch.save(tensors, root / "archive.bin")
    torch.save(tensors, root / "stream.bin", _use_new_zipfile_serialization=False)
    torch.save(create_model(*CASES["mpnet"]).state_dict(), root / "mpnet.bin")
