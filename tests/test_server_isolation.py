"""One client of `sampan serve` cannot alter another's response, starve it or crash the server."""

import contextlib
import http.client
import json
import resource
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
import sampan
from oracle import TINY_MODEL, assert_close, export_layer
from sampan import ops
from servers import infer, run_server
from texts import TEXTS

INFER_PATH = "/v2/models/model/infer"


def save_model(directory, function, **example):
    model = sampan.build(lambda _, inputs: {"out": function(**inputs)}, {}, example)
    model.save(directory / "model" / "inference")
    return directory / "model"


def create_request(datatype="FP32", **arrays):
    inputs = [
        {"name": name, "shape": np.shape(array), "datatype": datatype, "data": array}
        for name, array in arrays.items()
    ]
    return {"inputs": inputs}


@contextlib.contextmanager
def limit_memory(server, headroom_bytes):
    with open(f"/proc/{server.process.pid}/statm") as sizes:
        used_bytes = int(sizes.read().split()[0]) * resource.getpagesize()
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(
        server.process.pid, resource.RLIMIT_AS, (used_bytes + headroom_bytes, unlimited)
    )
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (unlimited, unlimited))


def connect(server):
    host, port = server.address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


@pytest.fixture
def tile_model(tmp_path):
    """A model whose output has 2**20 elements for each one of its input."""
    return save_model(tmp_path, lambda x: ops.tile(x, [1 << 20]), x=np.ones(2, "f4"))


def test_a_broadcast_across_the_batch_is_not_merged(tmp_path):
    class SlowSum(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.layers = paddle.nn.Sequential(
                paddle.nn.Linear(4, 4096), paddle.nn.Linear(4096, 2048)
            )

        def forward(self, x, y):
            # The second output is slow, so that requests accumulate in the queue.
            return x + y, self.layers(x).sum(1)

    example = {"x": np.ones((4, 4), "f4"), "y": np.ones(4, "f4")}
    with run_server(export_layer(SlowSum(), tmp_path / "model", example, dynamic_axes=1)) as server:

        def run_client(y):
            request = create_request(x=[[0, 1, 2, 3]], y=[y])
            return {
                tuple(server.send_request(INFER_PATH, request)[1]["outputs"][0]["data"])
                for _ in range(100)
            }

        with ThreadPoolExecutor(8) as pool:
            actual = list(pool.map(run_client, range(8)))
    assert actual == [{tuple(range(y, y + 4))} for y in range(8)]


def test_request_fields_are_applied_or_rejected(reranker):
    with run_server(reranker) as server:
        request = {"query": "Who flew?", "input": TEXTS[:4]}
        scores = [
            result["score"] for result in server.send_request("/v1/rerank", request)[1]["data"]
        ]
        best = server.send_request("/v1/rerank", request | {"top_n": 2, "user": "someone"})[1][
            "data"
        ]
        assert [result["score"] for result in best] == sorted(scores, reverse=True)[:2]
        assert [scores[result["index"]] for result in best] == sorted(scores, reverse=True)[:2]
        for field in [{"top_n": 0}, {"raw_scores": True}, {"dimensions": 3}]:
            status, result = server.send_request("/v1/rerank", request | field)
            assert (status, next(iter(field)) in result["error"]["message"]) == (400, True)


def test_routes_use_the_files_read_at_startup(reranker):
    expected = sampan.pipeline("classify", reranker)("Maria flew.")
    with run_server(reranker) as server:
        shutil.rmtree(reranker)
        status, result = server.send_request("/v1/classify", {"input": "Maria flew."})
    assert (status, result["data"]) == (200, [expected])


def test_long_texts_and_schemas_take_bounded_memory(checkpoints):
    models = [f"embedder={checkpoints / 'Bert-Model'}", checkpoints / "UIE"]
    text, names = "a, " * ((4 << 20) // 3), [f"name{index}" for index in range(4000)]
    with run_server(*models) as server:
        embed = {"model": "embedder", "input": text[:9000]}
        expected = server.send_request("/v1/embeddings", embed)
        extract = {"model": "UIE", "input": "Maria flew.", "schema": ["name"]}
        assert server.send_request("/v1/extract", extract)[0] == 200
        with limit_memory(server, 300 << 20):
            assert server.send_request("/v1/embeddings", embed | {"input": text}) == expected
            assert server.send_request("/v1/extract", extract | {"schema": names})[0] == 200
            assert (
                server.send_request("/v1/extract", extract | {"schema": names, "input": text})[0]
                == 413
            )


def test_large_output_is_streamed_and_out_of_memory_returns_503(tile_model):
    with run_server(tile_model) as server:
        x = np.array([0.1, 1 / 3], "f4")
        for is_binary in [True, False]:
            assert_close(infer(server, "model", {"x": x}, is_binary)["out"], np.tile(x, 1 << 20))
        with limit_memory(server, 400 << 20):
            connection = http.client.HTTPConnection(server.address, timeout=60)
            connection.request("POST", INFER_PATH, json.dumps(create_request(x=[1 / 3] * 32)))
            response = connection.getresponse()
            byte_count = sum(map(len, iter(lambda: response.read(1 << 20), b"")))
            connection.close()
            assert (response.status, byte_count // (32 << 20)) == (200, len("0.33333334,"))
            assert server.send_request(INFER_PATH, create_request(x=[1] * 1024))[0] == 503
            assert server.send_request(INFER_PATH, create_request(x=[]))[0] == 200


@pytest.mark.parametrize("datatype", ["INT64", "INT16", "UINT8", "FP32"])
def test_max_tokens_applies_to_every_datatype(datatype):
    ids = [[1] * 9]
    request = create_request(datatype, input_ids=ids, token_type_ids=ids, lengths=[9])
    with run_server(f"model={TINY_MODEL}", "--max-tokens=8") as server:
        assert server.send_request(INFER_PATH, request)[0] == 413


@pytest.mark.parametrize(
    "upload",
    [
        b"Content-Length: 1048576\r\n\r\n{",
        b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n",
        b"Content-Length: 1048576\r\n\r\n" + b" " * 1048575,
    ],
    ids=["empty", "chunked", "nearly complete"],
)
def test_stalled_uploads_do_not_starve_other_clients(tile_model, upload):
    options = ["--max-body=1048576", "--max-queue=4"]
    with run_server(tile_model, *options) as server, contextlib.ExitStack() as stalled:
        for _ in range(8):
            connection = stalled.enter_context(connect(server))
            connection.sendall(f"POST {INFER_PATH} HTTP/1.1\r\nHost: x\r\n".encode() + upload)
        time.sleep(0.2)
        request = json.dumps(create_request(x=[]))
        assert server.send_request(INFER_PATH, request)[0] == 200
        assert server.send_request(INFER_PATH, request + " " * 1_000_000)[0] == 200


def test_an_unread_response_is_dropped_at_the_timeout(tile_model):
    with run_server(tile_model, "--timeout=1") as server:
        with server.open_request(INFER_PATH, create_request(x=[1] * 16)) as connection:
            assert b" 200 " in connection.recv(100)
            time.sleep(2)
            connection.settimeout(30)
            byte_count = sum(map(len, iter(lambda: connection.recv(1 << 20), b"")))
        assert byte_count < 32 << 20


def test_a_lazy_load_that_ran_out_of_memory_is_retried(tmp_path, rng):
    directory = tmp_path / "model"
    directory.mkdir()
    (directory / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\na\n")
    weights = {"table": rng.normal(size=(64, 8)), "large": np.ones((8, 1 << 22))}
    weights = {name: weight.astype("f4") for name, weight in weights.items()}

    def classify(weights, inputs):
        pooled = ops.mean(ops.embedding(inputs["input_ids"], weights["table"]), [1])
        # Each compilation computes this sum before it can find the packed copy of the result.
        large = weights["large"] + ops.max(weights["table"])
        return {"logits": ops.max(pooled @ large, [1], keepdim=True)}

    sampan.build(classify, weights, {"input_ids": np.ones((2, 3), "i8")}).save(directory)
    request = create_request("INT64", input_ids=[[1, 2]])
    with run_server(directory) as server:
        assert server.send_request("/v1/rerank", {"query": "a", "input": "a"})[0] == 200
        with limit_memory(server, 80 << 20):
            assert server.send_request(INFER_PATH, request)[0] == 503
        assert server.send_request(INFER_PATH, request)[0] == 200


def test_second_signal_terminates_a_draining_server(long_loop_model):
    request = create_request("INT64", iterations=[900_000])
    with run_server(f"model={long_loop_model}") as server, server.open_request(INFER_PATH, request):
        server.wait_for_metric("queue_depth", 1)
        server.process.send_signal(signal.SIGTERM)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(20) == 1


def test_uploads_that_exhaust_the_budget_together_all_finish(tile_model):
    body = json.dumps(create_request(x=[])).encode().ljust(1 << 20)
    headers = (
        f"POST {INFER_PATH} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    )
    with run_server(tile_model, f"--max-body={len(body)}") as server:

        def upload_in_two_parts(_):
            with connect(server) as connection:
                connection.sendall(headers + body[:700_000])
                time.sleep(0.3)
                connection.sendall(body[700_000:])
                return connection.recv(12)

        with ThreadPoolExecutor(16) as pool:
            assert set(pool.map(upload_in_two_parts, range(16))) == {b"HTTP/1.1 200"}
