"""The options of the text tasks, and question answering."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import sampan
from commands import run_cli, run_cli_json
from oracle import assert_close

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TAGGER = "dslim/bert-base-NER"
READER = "distilbert/distilbert-base-cased-distilled-squad"
STORY = "Maria Keller flew from Zürich to Lisbon. She met the unapologetic harbourmaster there. "


@pytest.fixture(scope="module")
def embed():
    return sampan.pipeline("embed", ENCODER)


@pytest.fixture
def inference_model(copy_checkpoint):
    labels = {"0": "contradiction", "1": "ENTAILMENT", "2": "neutral", "3": "x", "4": "y"}
    return copy_checkpoint("Ernie3-ForSequenceClassification", id2label=labels)


def test_prompt_is_a_prefix(embed):
    expected = embed("query: a boat")
    assert_close(embed("a boat", prompt="query: "), expected, 0)
    assert_close(sampan.pipeline("embed", ENCODER, prompt="query: ")("a boat"), expected, 0)
    with pytest.raises(sampan.InputError, match="one of document, query"):
        embed("a boat", prompt_name="passage")


def test_dimensions_are_cut_before_normalising(embed):
    raw = embed("a boat", normalize=False)
    assert np.linalg.norm(raw) > 2
    assert_close(embed("a boat"), raw / np.linalg.norm(raw))
    assert_close(embed("a boat", dimensions=50), raw[:50] / np.linalg.norm(raw[:50]))
    [line] = run_cli_json("embed", ENCODER, "a boat", "--dimensions=3", "--no-normalize")
    assert_close(np.float32(line["embedding"]), raw[:3])
    assert embed([], dimensions=7).shape == (0, 7)
    with pytest.raises(sampan.InputError, match="384 dimensions"):
        embed("a boat", dimensions=385)


def test_pooling_replaces_the_models():
    ids = np.array([[101, 1037, 4049, 102]])
    inputs = {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": ids * 0 + 1}
    tokens = sampan.load(ENCODER).run(inputs)["last_hidden_state"][0]
    for mode, expected in [("cls", tokens[0]), ("max", tokens.max(0))]:
        pipeline = sampan.pipeline("embed", ENCODER, pooling=mode, normalize=False)
        assert_close(pickle.loads(pickle.dumps(pipeline))("a boat"), expected)


@pytest.mark.parametrize(("size", "overlap"), [(1, 0), (12, 0), (12, 4), (12, 11)])
def test_chunks_cover_each_text(embed, size, overlap):
    texts = [STORY * 3, "", "Short."]
    chunks = sampan.pipeline("embed", ENCODER, chunk_size=size, chunk_overlap=overlap)(texts)
    parts = [texts[chunk["record"]][chunk["start"] : chunk["end"]] for chunk in chunks]
    assert_close(np.stack([chunk["embedding"] for chunk in chunks]), embed(parts))
    assert sorted({chunk["record"] for chunk in chunks}) == [0, 1, 2]
    spans = [(chunk["start"], chunk["end"]) for chunk in chunks if chunk["record"] == 0]
    tokens = embed.tokenize(texts[0])
    members = [{t for t in tokens if start <= t[1] and t[2] <= end} for start, end in spans]
    assert set().union(*members) == set(tokens)
    assert max(map(len, members)) <= size
    shared = [len(first & second) for first, second in itertools.pairwise(members)]
    assert min(shared) >= overlap
    assert max(shared) <= 2 * overlap


def test_a_chunk_must_fit_the_model():
    with pytest.raises(sampan.InputError, match="at most 254"):
        sampan.pipeline("embed", ENCODER, chunk_size=255)


def test_zero_shot_scores_come_from_the_pairs(inference_model):
    classify = sampan.pipeline("classify", inference_model)
    pairs = classify([("a text", f"This example is {label}.") for label in "ab"])
    logits = np.array(
        [[pair["logits"][k] for k in ("ENTAILMENT", "contradiction")] for pair in pairs]
    )
    assert logits[0, 0] != classify("a text")["logits"]["ENTAILMENT"]

    scores = classify("a text", labels=["a", "b"])["scores"]
    expected = np.exp(logits[:, 0]) / np.exp(logits[:, 0]).sum()
    assert [scores["a"], scores["b"]] == pytest.approx(expected)
    options = ["--labels=a, b", "--problem-type=multi_label_classification"]
    scores = run_cli_json("classify", inference_model, "a text", *options)[0]["scores"]
    expected = 1 / (1 + np.exp(logits[:, 1] - logits[:, 0]))
    assert [scores["a"], scores["b"]] == pytest.approx(expected)


def test_zero_shot_needs_an_inference_model(checkpoints):
    model = checkpoints / "Ernie3-ForSequenceClassification"
    assert "entailment" in run_cli("classify", model, "a", "--labels=a,b", status=1)


def test_rerank_takes_pairs(reranker):
    rerank = sampan.pipeline("rerank", reranker)
    expected = [rerank("b", query="a"), rerank("d", query="c")]
    assert rerank([("a", "b"), ["c", "d"]]) == expected
    assert (
        run_cli_json("rerank", reranker, "--query-column=q", stdin=b"q,text\na,b\nc,d\n")
        == expected
    )


def test_redaction_replaces_only_the_listed_types():
    tag = sampan.pipeline("ner", TAGGER, redact=["per"])
    text = "😀 Maria Keller flew from Zürich to Lisbon."
    assert tag(text)["redacted"] == "😀 [PER] flew from Zürich to Lisbon."
    assert tag(text, redact="PER,LOC")["redacted"] == "😀 [PER] flew from [LOC] to [LOC]."
    with pytest.raises(sampan.InputError, match='no label "PERSON"'):
        tag(text, redact="PERSON")


def test_answer_is_found_in_a_text_of_any_length():
    answer = sampan.pipeline("answer", READER, max_length=128)
    text = "It rained all day in the hills. " * 90 + STORY + "The café was closed. " * 60
    short, long, empty = answer([STORY, text, ""], query="Where did Maria fly to?")
    assert short["answer"] == long["answer"] == text[long["start"] : long["end"]] == "Lisbon"
    assert 0.2 < short["score"] <= 1
    assert (empty["answer"], empty["score"]) == ("", 0)
    assert "start and end logits" in run_cli("answer", ENCODER, "-q", "Who?", "a", status=1)


def test_missing_values_of_pandas_are_empty_texts(embed):
    expected = embed(["a", ""])
    for dtype in [object, "string", "category"]:
        assert_close(embed(pd.Series(["a", None], dtype=dtype)), expected, 0)
    assert_close(embed(["a", float("nan")]), expected, 0)


def test_an_id_without_its_owner_loads():
    assert sampan.locate("all-MiniLM-L6-v2") == sampan.locate(ENCODER)
