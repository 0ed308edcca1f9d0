"""Runs the manual's examples, with small checkpoints in place of the hub's."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import sampan
from commands import CLI_PATH

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SUBSTITUTE_CHECKPOINTS = {
    "dslim/bert-base-NER": "Ernie3-ForTokenClassification",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "Bert-ForSequenceClassification",
    "sentence-transformers/all-MiniLM-L6-v2": "Bert-Model",
    "PaddlePaddle/uie-base": "UIE",
    "distilbert/distilbert-base-cased-distilled-squad": "Ernie3-ForQuestionAnswering",
}


def extract_code_blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.fixture
def working_directory(checkpoints, ocr_models, tmp_path, monkeypatch):
    for name, substitute in SUBSTITUTE_CHECKPOINTS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(checkpoints / substitute)
    (tmp_path / "PaddlePaddle/PP-OCRv6_small_det").symlink_to(ocr_models["detector"])
    (tmp_path / "PaddlePaddle/PP-OCRv6_small_rec").symlink_to(ocr_models["recognizer"])
    # A reranker gives one score.
    reranker_directory = shutil.copytree(
        checkpoints / "Bert-Model", tmp_path / "cross-encoder/ms-marco-MiniLM-L6-v2"
    )
    model = sampan.load(checkpoints / "Bert-ForSequenceClassification")
    sampan.build(
        lambda weights, inputs: {"logits": model.apply(weights, inputs)["logits"][:, :1]},
        model.parameters(),
        {signature.name: np.ones((1, 1), np.int64) for signature in model.inputs},
    ).save(reranker_directory)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "sentences.txt").write_text("One.\nTwo.\n")
    (tmp_path / "notes.csv").write_text("id,text\n007,One.\n")
    (tmp_path / "reviews.csv").write_text("text,label\n" + "Fine.,good\nDull.,bad\n" * 5)
    (tmp_path / "train.bio").write_text("Maria B-PER\nflew O\n\n" * 10)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(CLI_PATH.parent), prepend=os.pathsep)


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page):
    device = os.environ.get("SAMPAN_TEST_DEVICE", "cpu")
    exec("\n".join(extract_code_blocks(page, "python")).replace('"cuda"', repr(device)), {})
    lines = (
        "".join(extract_code_blocks(page, "sh"))
        .replace("cargo run --release --", "sampan")
        .splitlines()
    )
    # The server and the Ray script have separate tests.
    for line in filter(re.compile("sampan (?!serve)").match, lines):
        subprocess.run(line.replace("cuda", device), shell=True, check=True, capture_output=True)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_every_link_resolves(page):
    prose = "".join(page.read_text("utf-8").split("```")[::2])
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
        text = (page.parent / (path or page.name)).read_text("utf-8", errors="replace")
        titles = [
            re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))
            for title in re.findall("^#+ (.*)", text, re.M)
        ]
        assert not anchor or anchor in titles, f"{path}#{anchor}"
