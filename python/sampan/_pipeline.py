"""Text pipelines, and the function that creates any pipeline."""

import copy
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal, overload

import numpy as np

from sampan import _native
from sampan._model import Path, get_portable_model_id
from sampan._ocr import OcrPipeline
from sampan._report import parse_report
from sampan.errors import InputError, TruncationWarning


class Pipeline:
    """A tokenizer, a model and a task. It can be shared between threads. `pipeline` creates one."""

    def __init__(
        self,
        task: str,
        model: Path,
        query: str | None,
        schema: object,
        runtime: tuple[str, int | None, str],
        max_length: int | None,
        iob1: bool,
        schema_lang: str | None,
        problem_type: str | None = None,
        task_options: Mapping[str, object] | None = None,
    ) -> None:
        """The order of the parameters is the pickle format."""
        options = _format_options(iob1, schema_lang, problem_type, task_options or {})
        files = _native.find_files(model)
        settings: Any = (runtime, max_length, options)
        self._native = _native.Pipeline(task, files, *settings)
        self._pickled_arguments: tuple[Any, ...] = (
            task,
            get_portable_model_id(model, files),
            query,
            copy.deepcopy(schema),
            runtime,
            max_length,
            iob1,
            schema_lang,
            problem_type,
        )
        if task_options:
            self._pickled_arguments += (copy.deepcopy(dict(task_options)),)
        self._query = query
        self._schema = _serialize_schema(schema)
        self.task = self._native.task
        self.max_length = self._native.max_length
        self.special_ids = self._native.special_ids()

    def __call__(
        self,
        texts: str | Iterable[str | tuple[str, str]],
        *,
        query: str | None = None,
        schema: object = None,
        **options: object,
    ) -> Any:
        """Return the answer for one text, or a list of answers in the order of `texts`.

        An item of `texts` may be a pair. `embed` returns a vector, a matrix with a row for each
        text or, with `chunk_size`, a list of all chunks. Other tasks return dicts with the keys of
        their commands' `--json`. `options` override the pipeline's, such as `prompt` or `labels`.
        """
        import json  # Deferred, to keep `import sampan` fast.

        batch = _list_texts(texts)
        for index, text in enumerate(batch):
            if not (isinstance(text, str) and text.isascii()):
                batch[index] = _convert_item(text, f"text {index}")
        query = self._query if query is None else query
        if query is not None:
            _validate_text(query, "the query")
        schema_json = _serialize_schema(schema) or self._schema
        call_options = _format_values(options, "a pipeline")
        rows, matrix, truncated_count = self._native.run(batch, query, schema_json, call_options)
        if truncated_count:
            message = (
                f"{truncated_count} of {len(batch)} texts were truncated "
                f"to {self.max_length} tokens"
            )
            warnings.warn(message, TruncationWarning, stacklevel=2)
        answers = matrix if rows is None else json.loads(rows)
        if rows is not None and matrix is not None:
            return [
                row | {"embedding": vector} for row, vector in zip(answers, matrix, strict=True)
            ]
        return answers[0] if isinstance(texts, str) else answers

    def tokenize(self, text: str) -> list[tuple[int, int, int]]:
        """Return each token's id, start and end, in characters. Special tokens are omitted."""
        _validate_text(text, "the text")
        return self._native.tokenize(text)

    def report(self) -> dict[str, Any]:
        """Return the compiler's report, with the keys of `sampan inspect --json`."""
        return parse_report(self._native.report())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model's path or hub id, and not its weights."""
        return Pipeline, self._pickled_arguments

    def __repr__(self) -> str:
        return f"<sampan.Pipeline {self.task}>"


def _list_texts(texts: Any) -> list[Any]:
    """List a sequence, or a table's only column: iterating over a table yields column names."""
    if isinstance(texts, os.PathLike) or (
        isinstance(texts, str) and texts.isprintable() and _native.is_data_file_name(texts)
    ):
        raise InputError(
            f"{os.fspath(texts)!r} is a file, but a pipeline takes texts; read it first, as with "
            "pandas.read_csv, or put the name in a list to process the name itself"
        )
    if isinstance(texts, str):
        return [texts]
    columns = getattr(texts, "column_names", getattr(texts, "columns", None))
    if columns is None or isinstance(texts, Mapping) or len(getattr(texts, "shape", (0, 0))) != 2:
        if isinstance(texts, bytes | Mapping) or not isinstance(texts, Iterable):
            raise InputError(f"a pipeline takes a str or several, not {type(texts).__name__}")
        return _list_column(texts)
    names = list(columns)
    if len(names) != 1:
        raise InputError(f"a pipeline takes one column of a table, but got the columns {names}")
    return _list_column(texts[names[0]])


def _list_column(column: Any) -> list[Any]:
    """In a column of pandas, Polars or Arrow, a missing value is an empty text."""
    if hasattr(column, "isna"):
        return ["" if is_na else text for text, is_na in zip(column, column.isna(), strict=True)]
    if hasattr(column, "null_count"):
        texts = column.to_pylist() if hasattr(column, "to_pylist") else column
        return ["" if text is None else text for text in texts]
    return list(column)


def _convert_item(item: Any, name: str) -> Any:
    """Validate a text or a pair. NaN and `pandas.NA` are missing values, also after `tolist`."""
    if (isinstance(item, float) and item != item) or type(item).__name__ == "NAType":
        return ""
    if isinstance(item, tuple | list) and len(item) == 2:
        pair = tuple(_convert_item(text, name) for text in item)
        for text in pair:
            _validate_text(text, name)
        return pair
    _validate_text(item, name)
    return item


def _validate_text(text: object, name: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"{name} must be a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} is not valid Unicode at character {error.start}") from None


def _format_options(
    iob1: object, schema_lang: object, problem_type: object, task_options: Mapping[str, object]
) -> dict[str, str]:
    """Convert task options to the strings that the native pipeline parses. `None` means unset."""
    if not isinstance(iob1, bool | np.bool_):
        raise TypeError(f"iob1 must be a bool, not {type(iob1).__name__}")
    options = {"schema_lang": schema_lang, "problem_type": problem_type}
    for name, value in options.items():
        if not isinstance(value, str | None):
            raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return _format_values({**options, **task_options, "iob1": bool(iob1)}, "pipeline()")


def _format_values(options: Mapping[str, object], callee: str) -> dict[str, str]:
    import json

    formatted = {}
    for name, value in options.items():
        if not _native.Pipeline.has_task_option(name):
            raise TypeError(f"{callee} got an unexpected keyword argument {name!r}")
        if isinstance(value, bool | np.bool_):
            formatted[name] = "true" if value else "false"
        elif isinstance(value, Iterable) and not isinstance(value, str):
            formatted[name] = json.dumps([str(item) for item in value])
        elif value is not None:
            formatted[name] = str(value)
    return formatted


def _serialize_schema(schema: object) -> str | None:
    import json

    try:
        return None if schema is None else json.dumps(schema)
    except (TypeError, ValueError) as error:
        raise InputError(f"a schema must consist of names, lists and dicts: {error}") from None


@overload
def pipeline(
    task: Literal["ocr"],
    *,
    detector: Path | None = None,
    recognizer: Path | None = None,
    line_orientation: Path | None = None,
    dictionary: Path | None = None,
    min_score: float = 0.5,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "exact",
) -> OcrPipeline: ...


@overload
def pipeline(
    task: str,
    model: Path,
    *,
    query: str | None = None,
    schema: object = None,
    schema_lang: str | None = None,
    max_length: int | None = None,
    iob1: bool = False,
    problem_type: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "exact",
    **task_options: object,
) -> Pipeline: ...


def pipeline(task: str, model: Path | None = None, **options: Any) -> Pipeline | OcrPipeline:
    """Load the models for `ocr`, or one for a text task.

    The text tasks are `tag`, `classify`, `embed`, `rerank`, `extract` and `answer`. `model` is a
    directory or a hub id. `rerank` and `answer` need a `query`, and `extract` a `schema`, here or
    in each call. `max_length` is the maximum sequence length in tokens. `problem_type` selects how
    `classify` converts logits to scores, with the same values as in transformers. `task_options`
    are the other options of the task's command, such as `prompt`, `dimensions`, `chunk_size`,
    `labels` and `redact`.

    `ocr` takes a `detector`, a `recognizer` and optionally a `line_orientation` model, each a
    directory or a hub id. `dictionary` is the file of characters for a recogniser that has no
    `inference.yml`. Lines whose score is below `min_score` are omitted.

    `precision` is `exact`, `fast` or `int8`.
    """
    if task == "ocr":
        if model is not None:
            raise TypeError('pipeline("ocr") takes its models as detector= and recognizer=')
        return OcrPipeline(**options)
    if model is None:
        raise TypeError("pipeline() missing 1 required positional argument: 'model'")
    return _create_text_pipeline(task, model, **options)


def _create_text_pipeline(
    task: str,
    model: Path,
    *,
    query: str | None = None,
    schema: object = None,
    schema_lang: str | None = None,
    max_length: int | None = None,
    iob1: bool = False,
    problem_type: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "exact",
    **task_options: object,
) -> Pipeline:
    runtime = (device, threads, precision)
    return Pipeline(
        task,
        model,
        query,
        schema,
        runtime,
        max_length,
        iob1,
        schema_lang,
        problem_type,
        task_options,
    )
