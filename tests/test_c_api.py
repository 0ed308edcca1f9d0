"""Builds programs against the installed C library, and runs them under AddressSanitizer."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import paddle
import pytest
import sampan
from oracle import TINY_MODEL, assert_close, create_reference_runner, export_layer

ROOT = Path(__file__).parent.parent


def run_command(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    # The Rust tests have already built the library with these options.
    output = run_command("cargo", "test", "--locked", "--no-run", "--message-format=json", cwd=ROOT)
    files = [name for line in output.splitlines() for name in json.loads(line).get("filenames", [])]
    [library] = [Path(name) for name in files if name.endswith("libsampan_c.so")]
    directory = tmp_path_factory.mktemp("prefix")
    run_command(ROOT / "scripts/install-c", directory, library.parent)
    yield directory
    (directory / "lib/libsampan_c.a").unlink()


def compile_program(prefix, source, is_static=False):
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run_command("pkg-config", "--cflags", "--libs", "--static", "sampan", env=environment)
    flags = flags.replace("-lsampan_c", "-l:libsampan_c.a -s") if is_static else flags
    compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++17"]
    program = prefix / f"{source.stem}-{is_static}"
    options = ["-Wall", "-Wextra", "-Werror", "-fsanitize=address", f"-Wl,-rpath,{prefix}/lib"]
    run_command(*compiler, *options, source, "-o", program, *flags.split())
    return program


@pytest.fixture(scope="module")
def example(prefix):
    return compile_program(prefix, ROOT / "examples/run_model.c")


def run_example(example, directory, inputs):
    arrays = [inputs[signature.name] for signature in sampan.load(directory).inputs]
    text = " ".join(str(number) for x in arrays for number in [x.ndim, *x.shape, *x.flat])
    lines = run_command(example, directory, input=text).splitlines()
    return [
        np.float32(values.split()).reshape([int(size) for size in shape.split()])
        for shape, values in zip(lines[1::3], lines[2::3], strict=True)
    ]


def assert_matches_paddle(example, directory, inputs):
    expected = [np.float32(x) for x in create_reference_runner(directory)(inputs).values()]
    assert_close(run_example(example, directory, inputs), expected, 1e-4)


def test_example_runs_an_encoder(example, tiny_inputs):
    assert_matches_paddle(example, TINY_MODEL, tiny_inputs)


def test_example_runs_an_ocr_model(example, ocr_models, rng):
    image = rng.uniform(-1, 1, (1, 3, 48, 64)).astype("f4")
    assert_matches_paddle(example, ocr_models["recognizer"], {"x": image})


def test_float64_is_read_and_written_as_float32(example, tmp_path):
    inputs = {"x": np.array([[0.5, -2]])}
    layer = paddle.nn.Linear(2, 3).to(dtype="float64")
    assert_matches_paddle(example, export_layer(layer, tmp_path, inputs), inputs)


def test_static_library_links(prefix, tiny_inputs):
    program = compile_program(prefix, ROOT / "examples/run_model.c", is_static=True)
    assert_matches_paddle(program, TINY_MODEL, tiny_inputs)


def test_errors_ownership_and_threads(prefix):
    run_command(compile_program(prefix, ROOT / "tests/c/contract.cc"), TINY_MODEL)


def test_library_exports_exactly_the_header(prefix):
    header = re.sub(
        r"/\*.*?\*/", "", (prefix / "include/pd_inference_api.h").read_text(), flags=re.S
    )
    symbols = run_command(
        "nm", "-D", "--defined-only", "-j", prefix / "lib/libpaddle_inference_c.so"
    )
    assert set(symbols.split()) == set(re.findall(r"\b((?:PD|sampan)_\w+)\(", header))
