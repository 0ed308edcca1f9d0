"""Kept columns, output files and encodings of the text commands."""

import csv
import json

import numpy as np
import pytest
import sampan
from commands import run_cli, run_cli_json


@pytest.fixture
def encoder(checkpoints):
    return checkpoints / "Ernie3-Model"


@pytest.fixture
def classifier(checkpoints):
    return checkpoints / "Ernie3-ForSequenceClassification"


def test_kept_values_are_unchanged(classifier):
    [row] = run_cli_json("classify", classifier, "--keep=id", stdin=b"ID,text\n007,a\n")
    assert row["id"] == "007"
    line = b'{"id": 123456789012345678901234567890.10, "label": [1], "text": "a"}'
    output = run_cli("classify", classifier, "--keep=id", "--keep=label", stdin=line)
    assert output.startswith('{"id":123456789012345678901234567890.10,"input_label":[1],"label":"')
    assert '"name"' in run_cli("classify", classifier, "--keep=name", stdin=line, status=1)


def test_each_chunk_has_its_records_columns(encoder):
    table = b"id,text\nx,a b c\ny,d\n"
    rows = run_cli_json("embed", encoder, "--keep=id", "--chunk-size=2", stdin=table)
    spans = [(row["id"], row["record"], row["start"], row["end"]) for row in rows]
    assert spans == [("x", 0, 0, 3), ("x", 0, 4, 5), ("y", 1, 0, 1)]


def test_csv_output_keeps_formulas_as_text(classifier, tmp_path):
    ids = ["=1+1", "@SUM(A1)", " +cmd", "-5", "007", 'a,"b"\nc']
    lines = "".join(json.dumps({"id": value, "text": "a"}) + "\n" for value in ids).encode()
    assert (
        run_cli("classify", classifier, "--keep=id", "-o", tmp_path / "out.csv", stdin=lines) == ""
    )
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == ["'=1+1", "'@SUM(A1)", "' +cmd", *ids[3:]]
    [expected] = run_cli_json("classify", classifier, "a")
    assert (rows[0]["label"], json.loads(rows[0]["scores"])) == (
        expected["label"],
        expected["scores"],
    )


def test_npy_output_is_the_matrix(encoder, classifier, tmp_path):
    path = tmp_path / "out.npy"
    run_cli("embed", encoder, "--output", path, stdin=b"a\n\nb c\n")
    assert np.load(path).tolist() == sampan.pipeline("embed", encoder)(["a", "", "b c"]).tolist()
    assert "--keep" in run_cli("embed", encoder, "-o", path, "--keep=id", status=1)
    assert "embedding" in run_cli("classify", classifier, "a", "-o", path, status=1)


def test_a_failed_run_leaves_the_output_unchanged(encoder, tmp_path):
    path = tmp_path / "out.jsonl"
    path.write_text("earlier")
    assert "line 2" in run_cli("embed", encoder, "-o", path, stdin=b"a\n\xff\n", status=1)
    assert "input file" in run_cli("embed", encoder, "-o", path, "--file", path, status=1)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("encoding", "text", "options"),
    [
        ("gbk", "你好", ["--encoding=GBK"]),
        ("cp1252", "café €", ["--encoding=windows-1252"]),
        ("utf-16", "café 你好", []),
        ("utf-16", "café 你好", ["--encoding=gbk"]),
    ],
)
def test_encoded_file_gives_the_same_result(encoder, encoding, text, options):
    table = f"name\ttext\r\n{text}\t{text}\r\n"
    expected = run_cli("tokenize", encoder, "--keep=name", stdin=table.encode())
    assert (
        run_cli("tokenize", encoder, "--keep=name", *options, stdin=table.encode(encoding))
        == expected
    )


def test_bytes_that_the_encoding_lacks_are_an_error(encoder):
    message = run_cli("tokenize", encoder, "--encoding=gbk", stdin=b"a\n\x81 \n", status=1)
    assert "line 2 is not GBK" in message


def test_a_file_in_the_wrong_argument_gets_advice(encoder, tmp_path):
    for name in ["texts.csv", "texts.xlsx"]:
        (tmp_path / name).write_text("text\na\n")
    assert "--file" in run_cli("embed", encoder, tmp_path / "texts.csv", status=1)
    assert "as CSV" in run_cli("embed", encoder, "--file", tmp_path / "texts.xlsx", status=1)
    for argument in [tmp_path / "texts.csv", str(tmp_path / "texts.csv")]:
        with pytest.raises(sampan.InputError, match="read it first"):
            sampan.pipeline("embed", encoder)(argument)


def test_every_command_has_an_example():
    listing = run_cli("--help").split("Commands:\n")[1].split("\n\n")[0]
    commands = {line.split()[0] for line in listing.split("\n")} - {"help"}
    assert {"train", "eval", "answer"} < commands
    for command in commands:
        assert f"Example:\n  sampan {command} " in run_cli(command, "--help")
