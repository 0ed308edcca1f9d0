"""Tests the server's log, metrics, configuration file and reloads."""

import http.client
import json
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import paddle
import pytest
import sampan
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from commands import run_cli
from oracle import TINY_MODEL, assert_close
from servers import run_server
from tritonclient.utils import InferenceServerException

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DENSE_WEIGHT_BYTES = 6 * 12 * 384 * 384 * 4
API_KEY = "key-4f1c9a"
AUTHORIZATION = {"Authorization": f"Bearer {API_KEY}"}


def request_embedding(server, model, text="a boat"):
    request = {"model": model, "input": text}
    status, body = server.send_request("/v1/embeddings", request, AUTHORIZATION)
    assert status == 200, body
    return np.float32(body["data"][0]["embedding"])


def get_revision(server, model):
    return server.send_request(f"/v1/models/{model}", headers=AUTHORIZATION)[1]["revision"]


def read_anonymous_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) << 10


def scale_weights(directory, factor):
    path = str(directory / "model_state.pdparams")
    tensors = paddle.load(path, return_numpy=True)
    paddle.save({name: x * np.float32(factor) for name, x in tensors.items()}, path)


@pytest.fixture
def encoder(copy_checkpoint):
    return copy_checkpoint("Bert-Model")


def test_log_has_each_request_and_no_text_or_key(encoder):
    secret = "confidential"
    with run_server(f"m={encoder}", "--log-format=json", f"--api-key={API_KEY}") as server:
        request_embedding(server, "m", secret)
        for path, body, headers in [
            ("/v1/embeddings", {"input": secret}, {"Authorization": "Bearer wrong-key"}),
            ("/v1/embeddings", {"input": secret, "model": secret}, AUTHORIZATION),
            ("/v1/embeddings", {"input": secret, "dimensions": secret}, AUTHORIZATION),
            ("/v1/embeddings", {"input": secret, "prompt_name": f"{secret} text"}, AUTHORIZATION),
            ("/v1/embeddings", json.dumps(secret), AUTHORIZATION),
            (f"/{secret}?q={secret}", None, AUTHORIZATION),
        ]:
            server.send_request(path, body, headers)
        lines = server.wait_for_log('"request"', 7)
    records = [json.loads(line) for line in lines]
    assert [record["status"] for record in records] == [200, 401, 404, 400, 400, 400, 404]
    assert {"level": "INFO", "model": "m", "route": "/v1/embeddings"}.items() <= records[0].items()
    assert all(record["level"] == "WARN" and record["error"] for record in records[1:])
    assert not any(text in line for line in lines for text in [secret, API_KEY, "wrong-key"])


def test_log_level_and_request_ids():
    with run_server(TINY_MODEL, "--log-level=warn") as server:
        connection, ids = http.client.HTTPConnection(server.address), []
        for path, headers in [("/v2", {}), ("/v2", {}), ("/other", {"X-Request-Id": "trace-17"})]:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            response.read()
            ids.append(response.headers["X-Request-Id"])
        connection.close()
        assert server.wait_for_log("trace-17") == server.log_lines
    assert ids[0] != ids[1]
    assert ids[2] == "trace-17"


def test_metrics_are_counted_for_each_model(encoder):
    with run_server(f"busy={encoder}", f"idle={encoder}") as server:
        request = {"model": "busy", "input": ["x", "x " * 1000]}
        usage = server.send_request("/v1/embeddings", request)[1]["usage"]
        assert server.read_metric('tokens_total{model="busy"') == usage["total_tokens"]
        assert server.read_metric('tokens_total{model="idle"') == 0
        assert server.read_metric('truncations_total{model="busy"') == 1
        assert server.read_metric('requests_total{model="busy"') == 1
        assert server.read_metric('compute_seconds_sum{model="busy"') > 0
        assert server.read_metric('queue_seconds_count{model="busy"') >= 1


def test_configuration_file(encoder, tmp_path):
    config = tmp_path / "sampan.toml"
    config.write_text(
        f"""
        [models.queries]
        model = "{encoder.name}"
        task = "embed"
        prompt = "query: "
        max_length = 8

        [models.passages]
        model = "{encoder.name}"
        precision = "int8"
        """,
        "utf-8-sig",
    )
    text = "a b c d e f g h"
    with run_server("--config", config) as server:
        expected = sampan.pipeline("embed", encoder, max_length=8)(f"query: {text}")
        assert_close(request_embedding(server, "queries", text), expected)
        expected = sampan.pipeline("embed", encoder, precision="int8")(text)
        assert_close(request_embedding(server, "passages", text), expected)

        config.write_text("[models.broken")
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("the configuration was rejected")
        request_embedding(server, "queries")

        config.write_text(f'[models.added]\nmodel = "{encoder.name}"')
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("loaded")
        assert [model["id"] for model in server.send_request("/v1/models")[1]["data"]] == ["added"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('precission = "int8"', '"precission" is not a setting'),
        ('precision = "int4"', "int4"),
        ("max_queue = 0", "nonzero"),
        ('labels = "a,b"', "labels"),
        ('task = "tag"', 'model "m"'),
    ],
)
def test_invalid_configuration_is_rejected(encoder, tmp_path, line, message):
    config = tmp_path / "sampan.toml"
    config.write_text(f'[models.m]\nmodel = "{encoder.name}"\n{line}')
    error = run_cli("serve", "--port=0", "--config", config, status=1)
    assert "sampan.toml" in error
    assert message in error


def test_names_over_one_model_share_its_weights():
    def measure_memory(*models):
        with run_server(*models) as server:
            return read_anonymous_memory(server)

    growth = measure_memory(*[f"{name}={ENCODER}" for name in "abc"]) - measure_memory(ENCODER)
    assert growth < DENSE_WEIGHT_BYTES / 2


def test_reloads_return_the_memory_of_old_versions():
    with run_server(f"m={ENCODER}") as server:
        request_embedding(server, "m")
        limit = read_anonymous_memory(server) + DENSE_WEIGHT_BYTES / 2
        for count in range(1, 9):
            server.process.send_signal(signal.SIGHUP)
            server.wait_for_log("loaded", count)
            request_embedding(server, "m")
        deadline = time.monotonic() + 30
        while read_anonymous_memory(server) > limit:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_a_full_queue_affects_only_its_model(long_loop_model, tmp_path):
    config = tmp_path / "sampan.toml"
    section = f'model = "{long_loop_model}"\nmax_queue = 1\n'
    config.write_text(f"[models.busy]\n{section}[models.idle]\n{section}")

    def create_request(model, count):
        tensor = {"name": "iterations", "shape": [1], "datatype": "INT64", "data": [count]}
        return f"/v2/models/{model}/infer", {"inputs": [tensor]}

    with run_server("--config", config) as server:
        with server.open_request(*create_request("busy", 10**9)):
            server.wait_for_metric("model_queue_depth", 1)
            assert server.send_request(*create_request("busy", 1))[0] == 429
            assert server.send_request(*create_request("idle", 1))[0] == 200
        assert "busy" in server.wait_for_log("the client disconnected")[0]


def test_no_request_fails_during_a_reload(encoder):
    is_done = threading.Event()

    def send_requests(server):
        vectors = [request_embedding(server, "m")]
        while not is_done.is_set():
            vectors.append(request_embedding(server, "m"))
        return [*vectors, request_embedding(server, "m")]

    with run_server(f"m={encoder}") as server, ThreadPoolExecutor(4) as pool:
        old, old_revision = request_embedding(server, "m"), get_revision(server, "m")
        futures = [pool.submit(send_requests, server) for _ in range(4)]
        try:
            scale_weights(encoder, 2)
            for count in range(1, 4):
                server.process.send_signal(signal.SIGHUP)
                server.wait_for_log("loaded", count)
        finally:
            is_done.set()
        new = sampan.pipeline("embed", encoder)("a boat")
        assert not np.allclose(old, new, atol=1e-3)
        for future in futures:
            vectors = future.result()
            assert all(any(np.allclose(x, y, atol=1e-5) for y in [old, new]) for x in vectors)
            assert_close(vectors[-1], new)
        assert get_revision(server, "m") != old_revision


@pytest.mark.parametrize(
    "damage",
    [
        shutil.rmtree,
        lambda directory: (directory / "model_state.pdparams").write_bytes(b"\x80\x04"),
        lambda directory: (directory / "vocab.txt").unlink(),
        lambda directory: scale_weights(directory, np.nan),
    ],
    ids=["missing", "truncated", "no vocabulary", "NaN"],
)
def test_a_bad_update_leaves_the_old_version(encoder, damage):
    with run_server(f"m={encoder}", f"--api-key={API_KEY}") as server:
        expected, revision = request_embedding(server, "m"), get_revision(server, "m")
        damage(encoder)
        status, body = server.send_request("/v2/repository/models/m/load", {}, AUTHORIZATION)
        assert status == 400
        assert str(encoder) not in body["error"]
        server.wait_for_log("the update was rejected")
        assert_close(request_embedding(server, "m"), expected, 0)
        assert get_revision(server, "m") == revision
        [row] = server.send_request("/v2/repository/index", {}, AUTHORIZATION)[1]
        assert (row["state"], row["reason"]) == ("READY", body["error"])


@pytest.mark.parametrize("protocol", [triton_http, triton_grpc], ids=["HTTP", "gRPC"])
def test_repository_routes_need_the_key(protocol):
    def connect(server):
        is_http = protocol is triton_http
        return protocol.InferenceServerClient(server.address if is_http else server.grpc_address)

    name, headers = TINY_MODEL.name, {"authorization": f"Bearer {API_KEY}"}
    with (
        run_server(TINY_MODEL, "--grpc-port=0") as server,
        connect(server) as client,
        pytest.raises(InferenceServerException, match="SAMPAN_API_KEY"),
    ):
        client.unload_model(name)
    with (
        run_server(TINY_MODEL, "--grpc-port=0", f"--api-key={API_KEY}") as server,
        connect(server) as client,
    ):
        assert client.is_server_ready()
        with pytest.raises(InferenceServerException, match=r"401|UNAUTHENTICATED"):
            client.unload_model(name)
        client.unload_model(name, headers=headers)
        assert not client.is_model_ready(name, headers=headers)
        client.load_model(name, headers=headers)
        assert client.is_model_ready(name, headers=headers)
        with pytest.raises(InferenceServerException, match="no such model"):
            client.load_model("other", headers=headers)
        with pytest.raises(InferenceServerException, match="cannot override"):
            client.load_model(name, headers=headers, config="{}")
