"""Time text pipelines on a file, compared with sentence-transformers and transformers.

    python benchmarks/text.py TREEBANK_OR_TEXT_FILE... [--workloads NAME...]

It needs the environment that `scripts/test-peers` makes. Each engine runs in a fresh process.
A workload without a hub id has seeded weights, and the sizes of its class's default configuration.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

# The task, and the hub id or the class of transformers.
WORKLOADS = {
    "minilm": ("embed", "sentence-transformers/all-MiniLM-L6-v2"),
    "bert-ner": ("tag", "dslim/bert-base-NER"),
    "mpnet": ("embed", "sentence-transformers/all-mpnet-base-v2"),
    "modernbert": ("embed", "answerdotai/ModernBERT-base"),
    "deberta": ("classify", "cross-encoder/nli-deberta-v3-xsmall"),
    "electra": ("classify", "ElectraForSequenceClassification"),
    "nomic": ("embed", "NomicBertModel"),
    "gte": ("embed", "GteModel"),
}
# The peer's batch size is chosen on this many sentences.
SAMPLE_SIZE = 256


def save_seeded_model(class_name: str, directory: str) -> None:
    import transformers

    transformers.set_seed(0)
    model_class = getattr(transformers, class_name)
    model_class(model_class.config_class()).save_pretrained(directory)
    transformers.AutoTokenizer.from_pretrained(WORKLOADS["minilm"][1]).save_pretrained(directory)


def load_peer(task: str, model: str, threads: int) -> Callable[..., object]:
    import torch

    torch.set_num_threads(threads)
    if task == "embed":
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(model, device="cpu").encode
    from transformers import pipeline

    if task == "classify":
        return pipeline("text-classification", model, device="cpu")
    return pipeline("ner", model, aggregation_strategy="first", device="cpu")


def run_child(task: str, model: str, engines: str, threads: str, file: str) -> None:
    """`engines` is one of sampan's precisions, or else a list of the peer's batch sizes."""
    if engines[0].isdigit():
        peer = load_peer(task, model, int(threads))
        calls = [partial(peer, batch_size=int(size)) for size in engines.split(",")]
    else:
        import sampan

        calls = [sampan.pipeline(task, model, threads=int(threads), precision=engines)]
    for run_pipeline in calls:
        start = time.perf_counter()
        run_pipeline(Path(file).read_text(encoding="utf-8").splitlines())
        print(time.perf_counter() - start)


def time_command(command: list[object]) -> tuple[float, str]:
    start = time.perf_counter()
    process = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    return time.perf_counter() - start, process.stdout


def compare_engines(
    workload: str, texts: list[str], options: argparse.Namespace, directory: Path
) -> None:
    task, model = WORKLOADS[workload]
    if "/" not in model:
        class_name, model = model, str(directory / workload)
        time_command([sys.executable, __file__, "--save", class_name, model])
    file, sample, threads = directory / "all.txt", directory / "sample.txt", options.threads
    file.write_text("\n".join(texts), encoding="utf-8")
    sample.write_text("\n".join(texts[:: max(1, len(texts) // SAMPLE_SIZE)]), encoding="utf-8")
    python = [sys.executable, __file__, "--child", task, model]
    trials = time_command([*python, ",".join(map(str, options.batch_sizes)), threads, sample])[
        1
    ].split()
    best_batch_size = min(zip(map(float, trials), options.batch_sizes, strict=True))[1]
    commands = {f"peer, batches of {best_batch_size}": [*python, best_batch_size, threads, file]}
    for precision in options.precisions:
        commands[f"Python, {precision}"] = [*python, precision, threads, file]
        flags = ["--file", file, "--threads", threads, "--precision", precision]
        commands[f"command, {precision}"] = [options.command, task, model, *flags]
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _, (name, command) in itertools.product(range(options.rounds), commands.items()):
        total_time, output = time_command(command)
        times[name].append(
            (total_time, total_time if name.startswith("command") else float(output))
        )
    medians = {
        name: list(map(statistics.median, zip(*t, strict=True))) for name, t in times.items()
    }
    peer_time = next(iter(medians.values()))[1]
    for name, (total_time, inference_time) in medians.items():
        speedup = peer_time / inference_time
        print(f"{workload}, {name}: {inference_time:.2f} s, {speedup:.2f}x", end="; ")
        print(f"{total_time:.2f} s with start-up")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--precisions", nargs="+", default=["exact", "fast", "int8"])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[4, 8, 16, 32, 64, 128])
    parser.add_argument("--sentences", type=int, default=2000)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--command", default=Path(sys.executable).with_name("sampan"))
    options = parser.parse_args()
    lines = [x for file in options.files for x in file.read_text("utf-8-sig").splitlines() if x]
    texts = [x.removeprefix("# text = ") for x in lines if x.startswith("# text = ")] or lines
    texts = list(itertools.islice(itertools.cycle(texts), options.sentences))
    with tempfile.TemporaryDirectory() as directory:
        for workload in options.workloads:
            compare_engines(workload, texts, options, Path(directory))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        run_child(*sys.argv[2:])
    elif sys.argv[1:2] == ["--save"]:
        save_seeded_model(*sys.argv[2:])
    else:
        main()
