"""Fine-tuning and evaluation of classifiers and taggers, from files."""

import sys
from collections.abc import Callable
from typing import Any, cast

from sampan import _native
from sampan._model import Path
from sampan._pipeline import Pipeline


def _print_progress(step: int, step_count: int, epoch: int, loss: float) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        bar = "#" * (30 * step // step_count)
        end = "\n" if step == step_count else ""
        print(f"\r[{bar:30}] epoch {epoch}: loss {loss:.4f}", end=end, file=sys.stderr)


def train(
    task: str,
    base: Path,
    file: Path,
    output: Path,
    *,
    column: str | None = None,
    label_column: str | None = None,
    encoding: str = "utf-8",
    epochs: int | None = None,
    batch_size: int = 16,
    learning_rate: float | None = None,
    max_length: int | None = None,
    validation_fraction: float = 0.1,
    crf: bool = False,
    seed: int = 0,
    device: str = "cpu",
    threads: int | None = None,
    progress: Callable[[int, int, int, float], object] = _print_progress,
) -> dict[str, Any] | None:
    """Fine-tune the checkpoint `base` for `classify` or `tag`, as `sampan train` does.

    Return the scores of the saved model on the held-out records, if there are any. `progress` is
    called with the step, the number of steps, the epoch and its mean loss so far.
    """
    import json  # Deferred, to keep `import sampan` fast.

    data = {"file": file, "column": column, "label_column": label_column, "encoding": encoding}
    recipe = {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "max_length": max_length,
        "validation_fraction": validation_fraction,
        "crf": crf,
        "seed": seed,
        "device": device,
        "threads": threads,
    }
    scores = _native.fine_tune(task, base, output, data, recipe, progress)
    return cast(dict[str, Any] | None, json.loads(scores))


def evaluate(
    pipeline: Pipeline,
    file: Path,
    *,
    column: str | None = None,
    label_column: str | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Score a `classify` or `tag` pipeline on a file, with the keys of `sampan eval --json`."""
    import json

    data = {"file": file, "column": column, "label_column": label_column, "encoding": encoding}
    return cast(dict[str, Any], json.loads(_native.evaluate(pipeline._native, data)))
