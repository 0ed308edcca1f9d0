"""The newer families and tasks on trained models, compared with the libraries that define them."""

import numpy as np
import pytest
import sampan
import save_families
import torch
import transformers
from sentence_transformers import SentenceTransformer
from seqeval.metrics import classification_report

TEXTS = [
    "Maria Keller flew from Zürich to Lisbon.",
    "  \uff37ide letters,\ttabs and 你好 ",
    "",
    "The harbour closed early, and the ferry waited for the tide. " * 25,
]
INFERENCE_MODEL = "cross-encoder/nli-deberta-v3-xsmall"


def compute_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-mpnet-base-v2", "answerdotai/ModernBERT-base"]
)
def test_embeddings_match_sentence_transformers(name):
    peer, embed = SentenceTransformer(name), sampan.pipeline("embed", name)
    assert compute_error(embed(TEXTS), peer.encode(TEXTS)) < 1e-4
    expected = peer.encode(TEXTS, prompt="query: ", truncate_dim=99, normalize_embeddings=True)
    assert (
        compute_error(embed(TEXTS, prompt="query: ", dimensions=99, normalize=True), expected)
        < 1e-4
    )


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_zero_shot_matches_transformers(is_multi_label):
    texts, labels = [text for text in TEXTS if text], ["travel", "cooking", "the sea"]
    problem_type = "multi_label_classification" if is_multi_label else None
    classify = sampan.pipeline(
        "classify", INFERENCE_MODEL, labels=labels, problem_type=problem_type
    )
    peer = transformers.pipeline("zero-shot-classification", INFERENCE_MODEL)
    for actual, expected in zip(
        classify(texts), peer(texts, labels, multi_label=is_multi_label), strict=True
    ):
        assert actual["scores"] == pytest.approx(
            dict(zip(expected["labels"], expected["scores"], strict=True)), abs=1e-4
        )


@pytest.mark.parametrize("name", ["modernbert-biased", "nomic", "deberta-unbucketed"])
@pytest.mark.parametrize("keeps_original_names", [False, True])
def test_long_sequences_match_transformers(name, keeps_original_names, tmp_path):
    class_name, settings = save_families.CASES[name]
    peer = save_families.create_model(class_name, settings | {"max_position_embeddings": 8192})
    peer.save_pretrained(tmp_path, save_original_format=keeps_original_names)
    inputs = save_families.create_inputs([2000 if "deberta" in name else 8192])
    model = sampan.load(tmp_path)
    given = inputs | {"token_type_ids": inputs["input_ids"] * 0}
    expected = save_families.run_model(peer, inputs)
    for key, actual in model.run({s.name: given[s.name] for s in model.inputs}).items():
        assert compute_error(actual, expected[key]) < 1e-4


def test_answer_matches_the_best_span_of_transformers():
    name, question = "distilbert/distilbert-base-cased-distilled-squad", "Who flew?"
    encoding = transformers.AutoTokenizer.from_pretrained(name)(
        question, TEXTS[0], return_tensors="pt"
    )
    with torch.no_grad():
        outputs = transformers.AutoModelForQuestionAnswering.from_pretrained(name)(**encoding)
    is_kept = torch.tensor(
        [index == 0 or part == 1 for index, part in enumerate(encoding.sequence_ids())]
    )
    starts, ends = (logits[0, is_kept].softmax(0) for logits in outputs.values())
    actual = sampan.pipeline("answer", name)(TEXTS[0], query=question)
    assert actual["answer"] == "Maria Keller"
    assert actual["score"] == pytest.approx(float(starts.max() * ends.max()), abs=1e-4)


def test_entity_scores_equal_seqevals(tmp_path):
    words = ["Maria", "Keller", "flew", "from", "Zürich", "to", "Lisbon", "."]
    predicted = ["B-PER", "I-PER", "O", "O", "B-LOC", "O", "B-LOC", "O"]
    rng = np.random.default_rng(0)
    tags = ["O", *(f"{part}-{kind}" for part in "BIES" for kind in ["PER", "LOC", "ORG"])]
    expected = [
        [tag if rng.random() < 0.7 else str(rng.choice(tags)) for tag in predicted]
        for _ in range(200)
    ]
    lines = ["".join(f"{w} {t}\n" for w, t in zip(words, row, strict=True)) for row in expected]
    (tmp_path / "test.bio").write_text("\n".join(lines))
    scores = sampan.evaluate(sampan.pipeline("tag", "dslim/bert-base-NER"), tmp_path / "test.bio")
    report = classification_report(expected, [predicted] * 200, output_dict=True, zero_division=0)
    for label, actual in {**scores.pop("labels"), "micro avg": scores}.items():
        assert list(actual.values()) == pytest.approx(list(report[label].values()))
