"""Load-test the server with 32 clients that send single sentences, and then soak-test it.

    python benchmarks/serve.py ZOO SENTENCES [--seconds N] [--soak REQUESTS]

It needs `wrk`, the environment that `benchmarks/build` makes, and the models of
`benchmarks/quantize.py`. The clients share the machine with the server, which logs every request.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import sampan

CLIENT_COUNT = 32
ROUTE = "/v1/embeddings"
WRK_SCRIPT = """
local requests, at = {}, 0
function init()
  for body in io.lines("%s") do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request() at = at %% #requests + 1; return requests[at] end
function done(summary, latency)
  local rate, errors = summary.requests / summary.duration * 1e6, summary.errors
  print(rate, latency:percentile(50), latency:percentile(99), errors.status + errors.timeout)
end
"""


def run_peer_server(model: Path, port: int, threads: int) -> None:
    """Serve ONNX Runtime behind FastAPI, in the conventional way."""
    import onnxruntime
    import uvicorn
    from fastapi import Body, FastAPI, Response
    from orjson import OPT_SERIALIZE_NUMPY, dumps
    from tokenizers import Tokenizer

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, settings)
    tokenizer, app = Tokenizer.from_file(str(model.with_name("tokenizer.json"))), FastAPI()
    tokenizer.no_padding()

    @app.post(ROUTE)
    def embed(input: str = Body(embed=True)) -> Response:
        ids = np.array([tokenizer.encode(input).ids])
        inputs = {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": ids * 0 + 1}
        response_body = {"data": [{"embedding": session.run(None, inputs)[0][0]}]}
        return Response(
            dumps(response_body, option=OPT_SERIALIZE_NUMPY), media_type="application/json"
        )

    uvicorn.run(app, port=port, log_level="error")


@contextlib.contextmanager
def run_server(*command: object) -> Iterator[tuple[int, int]]:
    """Start `command` with a free port as its last argument, and yield the port and process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(list(map(str, [*command, port])), stderr=log) as process,
    ):
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield port, process.pid
        finally:
            process.terminate()


def run_load_test(
    name: str, port: int, texts: list[str], seconds: int, offline_rate: float
) -> None:
    with tempfile.TemporaryDirectory() as directory:
        bodies, script = Path(directory, "bodies"), Path(directory, "load.lua")
        bodies.write_text("\n".join(json.dumps({"input": text}) for text in texts))
        script.write_text(WRK_SCRIPT % bodies)
        wrk = [
            "wrk",
            "-t1",
            f"-c{CLIENT_COUNT}",
            f"-d{seconds}",
            "-s",
            script,
            f"http://127.0.0.1:{port}{ROUTE}",
        ]
        output = subprocess.run(wrk, check=True, capture_output=True, text=True).stdout
    rate, p50, p99, failed = map(float, output.split()[-4:])
    print(f"{name}: {rate:.0f} a second, {rate / offline_rate:.0%} of offline", end="; ")
    print(f"p50 {p50 / 1e3:.1f} ms, p99 {p99 / 1e3:.1f} ms; {failed:.0f} failed")


def run_bulk_test(port: int, texts: list[str], seconds: int) -> None:
    """Time single sentences while two clients keep sending 1,024 at a time."""
    is_done = threading.Event()

    def send_request(connection: http.client.HTTPConnection, text: str | list[str]) -> float:
        start = time.perf_counter()
        connection.request("POST", ROUTE, json.dumps({"input": text, "encoding_format": "base64"}))
        response = connection.getresponse()
        response.read()
        assert response.status == 200
        return time.perf_counter() - start

    def send_bulk_requests() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        while not is_done.is_set():
            send_request(connection, random.choices(texts, k=1024))

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(send_bulk_requests) for _ in range(2)]
        connection, latencies = http.client.HTTPConnection("127.0.0.1", port), []
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            time.sleep(random.uniform(0, 0.02))
            latencies.append(send_request(connection, random.choice(texts)))
        is_done.set()
    for future in futures:
        future.result()
    p50, p99 = np.percentile(latencies, [50, 99]) * 1e3
    print(f"beside a bulk client: p50 {p50:.0f} ms, p99 {p99:.0f} ms, of {len(latencies)}")


def run_soak_test(port: int, process: int, texts: list[str], expected: Any, count: int) -> None:
    """Send `count` requests, of which 10% are invalid and 10% disconnect early, with 30 reloads."""

    def run_client(seed: int) -> int:
        rng, error_count = random.Random(seed), 0
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for _ in range(count // 10 // CLIENT_COUNT + 1):
            row, sample = rng.randrange(len(texts)), rng.random()
            valid_body = json.dumps({"input": texts[row]})
            connection.request(
                "POST",
                ROUTE,
                valid_body
                if sample > 0.1
                else rng.choice(
                    [valid_body[:-1], '{"input": [1]}', valid_body[:-1] + ', "query": "q"}']
                ),
            )
            if sample > 0.9:
                connection.close()
                continue
            response = connection.getresponse()
            response_body = json.loads(response.read())
            error_count += response.status != (200 if sample > 0.1 else 400) or (
                sample > 0.1
                and np.abs(response_body["data"][0]["embedding"] - expected[row]).max() > 1e-6
            )
        return error_count

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        for stage in range(10):
            seeds = range(stage * CLIENT_COUNT, (stage + 1) * CLIENT_COUNT)
            error_counts = pool.map(run_client, seeds)
            for _ in range(3):
                time.sleep(1)
                os.kill(process, signal.SIGHUP)
            error_count = sum(error_counts)
            pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
            print(
                f"{(stage + 1) * count // 10} requests: {error_count} wrong, {pages / 256:.0f} MiB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", type=Path)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--soak", type=int, default=100_000)
    parser.add_argument("--command", default=Path(sys.executable).with_name("sampan"))
    options = parser.parse_args()
    texts, directory = options.sentences.read_text("utf-8-sig").splitlines(), options.zoo / "embed"
    for precision, peer_file in [("exact", "model.onnx"), ("int8", "model.int8.onnx")]:
        embed, rates = sampan.pipeline("embed", directory, precision=precision), []
        command = [options.command, "serve", directory, f"--precision={precision}", "--port"]
        with run_server(*command) as (port, process):
            # The host's speed drifts, so each round has its own offline rate.
            for _ in range(3):
                start, expected = time.perf_counter(), embed(texts * 4)
                rates.append(len(expected) / (time.perf_counter() - start))
                run_load_test(f"sampan, {precision}", port, texts, options.seconds, rates[-1])
            run_bulk_test(port, texts, 2 * options.seconds)
            if options.soak and precision == "int8":
                run_soak_test(port, process, texts, expected, options.soak)
        for threads in sorted({1, os.cpu_count()}):
            command = [sys.executable, __file__, "--peer", directory / peer_file, threads]
            with run_server(*command) as (port, _):
                name = f"ONNX Runtime, {peer_file}, {threads} threads a call"
                run_load_test(name, port, texts, options.seconds, float(np.median(rates)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        run_peer_server(Path(sys.argv[2]), threads=int(sys.argv[3]), port=int(sys.argv[4]))
    else:
        main()
