"""Time `sampan train tag`, compared with the same recipe in PyTorch.

    python benchmarks/fine_tune.py BIO_FILE [--seeds 0 1 2]

It needs the environment that `scripts/test-peers` makes. Every fifth sentence is held out, and
`sampan eval` scores both models on those. PyTorch's time excludes importing and loading.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

BASE = "sentence-transformers/all-MiniLM-L6-v2"
EPOCH_COUNT, BATCH_SIZE, LEARNING_RATE, HEAD_RATE_FACTOR = 3, 16, 1e-4, 20
IGNORED_LABEL = -100

Sentence = list[list[str]]


def read_sentences(path: Path) -> list[Sentence]:
    blocks = path.read_text("utf-8-sig").split("\n\n")
    sentences = [[x.split("\t") for x in block.split("\n") if "\t" in x] for block in blocks]
    return [sentence for sentence in sentences if sentence]


def train_in_pytorch(sentences: list[Sentence], output: Path, seed: int) -> float:
    transformers.set_seed(seed)
    tags = sorted({fields[-1] for sentence in sentences for fields in sentence})
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    # The evaluation mode disables dropout, which the recipe does not have.
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        BASE, id2label=dict(enumerate(tags))
    ).eval()
    start = time.perf_counter()
    groups = [
        {
            "params": [x for x in part.parameters() if (x.ndim > 1) == is_matrix],
            "lr": LEARNING_RATE * factor,
            "weight_decay": 0.01 * is_matrix,
        }
        for part, factor in [(model.base_model, 1), (model.classifier, HEAD_RATE_FACTOR)]
        for is_matrix in (True, False)
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    step_count = EPOCH_COUNT * math.ceil(len(sentences) / BATCH_SIZE)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, step_count // 10, step_count)
    for _ in range(EPOCH_COUNT):
        order = random.sample(sentences, len(sentences))
        for offset in range(0, len(order), BATCH_SIZE):
            batch = order[offset : offset + BATCH_SIZE]
            words = [[fields[0] for fields in sentence] for sentence in batch]
            inputs = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
            labels = torch.full_like(inputs["input_ids"], IGNORED_LABEL)
            for row, sentence in enumerate(batch):
                for index, fields in enumerate(sentence):
                    if tokens := inputs.word_to_tokens(row, index):
                        labels[row, tokens.start] = tags.index(fields[-1])
            model(**inputs, labels=labels).loss.backward()
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
    model.save_pretrained(output)
    tokenizer.save_pretrained(output)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--command", default=Path(sys.executable).with_name("sampan"))
    options = parser.parse_args()

    def run_sampan(*arguments: object) -> bytes:
        command = [options.command, *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True).stdout

    sentences = read_sentences(options.file)
    training_set = [sentence for index, sentence in enumerate(sentences) if index % 5]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for file, part in [("train.bio", training_set), ("test.bio", sentences[::5])]:
            blocks = ["".join("\t".join(fields) + "\n" for fields in sentence) for sentence in part]
            (directory / file).write_text("\n".join(blocks), "utf-8")
        for seed in options.seeds:
            start = time.perf_counter()
            recipe = [f"--epochs={EPOCH_COUNT}", f"--seed={seed}", "--validation-fraction=0"]
            files = [f"--file={directory}/train.bio", f"--output={directory}/sampan"]
            run_sampan("train", "tag", BASE, *files, *recipe)
            durations = {"sampan": time.perf_counter() - start}
            durations["pytorch"] = train_in_pytorch(training_set, directory / "pytorch", seed)
            for engine, seconds in durations.items():
                arguments = [directory / engine, f"--file={directory}/test.bio", "--json"]
                f1 = json.loads(run_sampan("eval", "tag", *arguments))["f1"]
                print(f"seed {seed}, {engine}: {seconds:.1f} s, F1 {f1:.3f}")


if __name__ == "__main__":
    main()
