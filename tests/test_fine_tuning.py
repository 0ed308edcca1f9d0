"""`sampan train` and `sampan eval`."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import sampan
from commands import run_cli, run_cli_json
from oracle import assert_close, create_reference_runner, create_token_batch, select_inputs

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PEOPLE = ["Maria Keller", "Tom", "Akinyi Odhiambo", "Li Wei", "Sofia"]
PLACES = ["Lisbon", "New York", "Nairobi", "Oslo"]
TEMPLATES = ["{0} flew to {1} .", "In {1} , {0} waited", "Nobody saw {0} near {1} today"]


def format_bio(template, person, place):
    lines = []
    for word in template.split():
        kind, name = {"{0}": ("PER", person), "{1}": ("LOC", place)}.get(word, (None, word))
        for index, part in enumerate(name.split()):
            lines.append(f"{part}\t{'BI'[index > 0]}-{kind}" if kind else f"{part}\tO")
    return "\n".join(lines) + "\n\n"


@pytest.fixture
def bio_file(tmp_path):
    sentences = itertools.starmap(format_bio, itertools.product(TEMPLATES, PEOPLE, PLACES))
    (tmp_path / "train.bio").write_text("-DOCSTART- O\n\n" + "".join(sentences))
    return tmp_path / "train.bio"


@pytest.fixture
def table_file(tmp_path):
    rows = [
        f"{a} and {b},{kind}\n"
        for kind, names in [("007", PEOPLE), ("place", PLACES)]
        for a in names
        for b in names
    ]
    (tmp_path / "train.csv").write_text("text,kind\n" + "".join(rows) + ",\n")
    return tmp_path / "train.csv"


def assert_paddle_agrees(directory, rng):
    model = sampan.load(directory)
    inputs = select_inputs(model, create_token_batch(rng, 1, 9))
    actual = list(model.run(inputs).values())
    assert_close(actual, list(create_reference_runner(directory)(inputs).values()), 1e-4)


@pytest.mark.parametrize("options", [[], ["--crf"]])
def test_trained_tagger_finds_new_entities(bio_file, tmp_path, rng, options):
    output = tmp_path / "tagger"
    arguments = ["tag", ENCODER, "--file", bio_file, "--output", output, "--epochs=6", *options]
    [scores] = run_cli_json("train", *arguments)
    assert (scores["f1"], scores["support"]) == (1, 12)
    entities = sampan.pipeline("tag", output)("Anna Berg flew to Madrid.")["entities"]
    assert [(e["text"], e["label"]) for e in entities] == [("Anna Berg", "PER"), ("Madrid", "LOC")]
    assert_paddle_agrees(output, rng)


def test_trained_classifier_keeps_its_labels(table_file, tmp_path, rng):
    output, steps = tmp_path / "classifier", []
    options = {"label_column": "kind", "epochs": 4, "progress": lambda step, *_: steps.append(step)}
    assert sampan.train("classify", ENCODER, table_file, output, **options)["accuracy"] == 1
    assert steps == list(range(1, 13))
    classify = sampan.pipeline("classify", output, precision="int8")
    assert [row["label"] for row in classify(["Anna and Peter", "Paris and Rome"])] == [
        "007",
        "place",
    ]
    assert (
        sampan.evaluate(classify, table_file, label_column="kind")["labels"]["007"]["support"] == 25
    )
    assert_paddle_agrees(output, rng)


@pytest.mark.parametrize("family", ["modernbert", "deberta", "mpnet", "electra", "nomic"])
def test_each_family_trains(family, tmp_path):
    base = shutil.copytree(Path(__file__).parent / "fixtures/families" / family, tmp_path / "base")
    (base / "vocab.txt").write_text("\n".join(["[UNK]", "[PAD]", "[CLS]", "[SEP]", *"abcdef"]))
    (base / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    rows = [f"{' '.join(w)},{int('a' in w)}\n" for w in itertools.product("abcdef", repeat=3)]
    (tmp_path / "data.csv").write_text("text,label\n" + "".join(rows))
    scores = sampan.train("classify", base, tmp_path / "data.csv", tmp_path / "out")
    assert scores["accuracy"] > 0.9


def test_entity_scores_follow_seqeval(tmp_path):
    # The model finds Maria Keller, Zürich and Lisbon. `I-` without `B-` starts an entity.
    tags = ["B-PER", "B-PER", "O", "O", "I-LOC", "O", "S-LOC", "O"]
    words = ["Maria", "Keller", "flew", "from", "Zürich", "to", "Lisbon", "."]
    (tmp_path / "test.bio").write_text(
        "".join(f"{w} {t}\n" for w, t in zip(words, tags, strict=True))
    )
    [scores] = run_cli_json("eval", "tag", "dslim/bert-base-NER", "--file", tmp_path / "test.bio")
    np.testing.assert_allclose(
        [scores[k] for k in ("precision", "recall", "f1")], [2 / 3, 2 / 4, 4 / 7]
    )
    assert scores["labels"]["PER"] == {"precision": 0, "recall": 0, "f1": 0, "support": 2}


def test_bad_data_and_outputs_are_refused_before_training(table_file, bio_file, tmp_path):
    def get_error(task, file, *options, output=tmp_path / "out"):
        return run_cli(
            "train", task, ENCODER, "--file", file, "--output", output, *options, status=1
        )

    assert 'no column "label"' in get_error("classify", table_file)
    assert "line 1 is not a word" in get_error("tag", table_file)
    assert "only a tagger" in get_error("classify", table_file, "--label-column=kind", "--crf")
    (tmp_path / "config.json").write_text("{}")
    assert "another model" in get_error("tag", bio_file, output=tmp_path)
    table_file.write_text("text,label\na,x\nb,\n")
    assert "record 2" in get_error("classify", table_file)
