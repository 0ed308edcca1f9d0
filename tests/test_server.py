"""Tests `sampan serve` on the loopback interface, with the Triton and OpenAI clients."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import sampan
import tritonclient.http as triton
from commands import run_cli
from oracle import TINY_MODEL, assert_close, create_token_batch, select_inputs
from sampan import ops
from servers import infer, run_server
from texts import TEXTS, assert_same_result
from tritonclient.utils import InferenceServerException

TAGGER, CLASSIFIER = "Ernie3-ForTokenClassification", "Ernie3-ForSequenceClassification"


@pytest.fixture(scope="module")
def server(checkpoints):
    models = [checkpoints / name for name in [TAGGER, CLASSIFIER, "UIE"]]
    with run_server(TINY_MODEL, *models, f"embedder={checkpoints / 'Bert-Model'}") as server:
        yield server


def create_loop_request(iterations):
    return "/v2/models/long_loop/infer", {
        "inputs": [{"name": "iterations", "shape": [1], "datatype": "INT64", "data": [iterations]}]
    }


@pytest.mark.parametrize("is_binary", [True, False])
def test_triton_client(server, tiny_model, tiny_inputs, is_binary):
    with triton.InferenceServerClient(server.address) as client:
        assert all(
            [
                client.is_server_live(),
                client.is_server_ready(),
                client.is_model_ready(TINY_MODEL.name, "1"),
            ]
        )
        assert not client.is_model_ready("other")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_metadata(TINY_MODEL.name)["inputs"][2] == {
            "name": "lengths",
            "datatype": "INT64",
            "shape": [-1],
        }
        assert client.get_model_config(TINY_MODEL.name)["input"][0]["dims"] == [-1, -1]
    narrow = {name: x.astype(np.int32) for name, x in tiny_inputs.items()}
    assert_close(infer(server, TINY_MODEL.name, narrow, is_binary), tiny_model.run(tiny_inputs), 0)
    for changes, message in [
        ({"input_ids": narrow["input_ids"] - 5}, "id -5 is out of range"),
        ({"x": np.ones(1)}, 'no input "x"'),
    ]:
        with pytest.raises(InferenceServerException, match=message):
            infer(server, TINY_MODEL.name, narrow | changes, is_binary)


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_openai_client(server, checkpoints, options):
    client = openai.OpenAI(base_url=f"http://{server.address}/v1", api_key="none", max_retries=0)
    embed, texts = sampan.pipeline("embed", checkpoints / "Bert-Model"), TEXTS * 150
    response = client.embeddings.create(model="embedder", input=texts, **options)
    np.testing.assert_allclose([item.embedding for item in response.data], embed(texts), atol=1e-6)
    assert [item.index for item in response.data] == list(range(len(texts)))
    assert client.embeddings.create(model="embedder", input="x", **options).usage.total_tokens == 3
    assert "embedder" in [model.id for model in client.models.list()]
    with pytest.raises(openai.NotFoundError, match="embedder"):
        client.embeddings.create(model=str(checkpoints / "Bert-Model"), input="x")
    response = client.embeddings.create(model="embedder", input="x", dimensions=8, **options)
    np.testing.assert_allclose(response.data[0].embedding, embed("x", dimensions=8), atol=1e-6)
    with pytest.raises(openai.BadRequestError, match="32 dimensions"):
        client.embeddings.create(model="embedder", input="x", dimensions=33)
    assert client.models.retrieve("embedder").id == "embedder"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("owner/other")


@pytest.mark.parametrize(
    ("task", "name", "extra"),
    [
        ("tag", TAGGER, {}),
        ("classify", CLASSIFIER, {}),
        ("extract", "UIE", {"schema": {"人物": "书"}}),
    ],
)
def test_text_route_matches_the_pipeline(server, checkpoints, task, name, extra):
    status, response_body = server.send_request(
        f"/v1/{task}", {"model": name, "input": TEXTS, **extra}
    )
    assert status == 200
    assert_same_result(
        response_body["data"], sampan.pipeline(task, checkpoints / name, **extra)(TEXTS)
    )


def create_tensor_request(**changes):
    return {
        "inputs": [{"name": "lengths", "shape": [1], "datatype": "INT64", "data": [1]} | changes]
    }


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/tag", {"input": "x"}, 400, '"model" is missing'),
        ("/v1/tag", b"\xff{", 400, "JSON"),
        ("/v1/tag", {"model": TAGGER, "input": [[1, 2]]}, 400, "token ids"),
        ("/v1/tag", {"model": TAGGER, "input": [""] * 5000}, 413, "the limit is 4096"),
        ("/v1/tag", {"model": TINY_MODEL.name, "input": "x"}, 400, "text needs a tokenizer"),
        (
            "/v1/rerank",
            {"model": TAGGER, "input": "x", "query": "q"},
            400,
            "this model does not give",
        ),
        ("/v1/extract", {"model": "UIE", "input": "x"}, 400, "needs a schema"),
        ("/v2/models/..%2F..%2Fetc/infer", create_tensor_request(), 404, "no such model"),
        ("/v2/models/UIE/versions/2/infer", create_tensor_request(), 404, "version"),
        ("/v2/models/UIE/infer", create_tensor_request(data=[1.5]), 400, "INT64 cannot hold 1.5"),
        ("/v2/models/UIE/infer", create_tensor_request(shape=[2**40, 2**40]), 400, "too large"),
        ("/v2/models/UIE/infer", create_tensor_request(shape=[3]), 400, "has 3 elements, but 1"),
        ("/v2/models/UIE/infer", create_tensor_request(datatype="BYTES"), 400, "BYTES"),
        (
            "/v2/models/UIE/infer",
            create_tensor_request(shape=[70000], data=[0] * 70000),
            413,
            "70000 ids",
        ),
        (
            "/v2/models/UIE/infer",
            create_tensor_request(parameters={"shared_memory_region": "x"}),
            400,
            "shared memory",
        ),
        ("/v2/systemsharedmemory/status", {}, 404, "no such route"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_response_has_a_reason_and_no_path(server, path, body, status, message):
    actual, response_body = server.send_request(path, body)
    reason = response_body["error"]["message"] if path.startswith("/v1") else response_body["error"]
    assert (actual, message in reason, "/" in reason) == (status, True, False), reason


@pytest.mark.parametrize("mixes_rows", [False, True])
def test_batching_requires_independent_rows_and_isolates_invalid_requests(
    tmp_path, rng, mixes_rows
):
    def function(weights, inputs):
        x = ops.embedding(inputs["ids"], weights["table"])
        for _ in range(8):
            x = ops.tanh(x @ weights["matrix"])
        return {"y": ops.softmax(x, 0 if mixes_rows else -1)[:, :, :2]}

    weights = {"table": rng.normal(size=(9, 1024)), "matrix": rng.normal(0, 0.03, (1024, 1024))}
    model = sampan.build(function, weights, {"ids": np.ones((1, 1), np.int64)})
    model.save(tmp_path / "m/inference")
    requests = [rng.integers(0, 9, (1 + n % 3, 2 + n % 2)) + 9 * (n % 16 == 5) for n in range(96)]
    with run_server(tmp_path / "m") as server:

        def send_request(ids):
            return server.send_request(
                "/v2/models/m/infer",
                create_tensor_request(name="ids", shape=ids.shape, data=ids.tolist()),
            )

        with ThreadPoolExecutor(24) as pool:
            for ids, (status, response_body) in zip(
                requests, pool.map(send_request, requests), strict=True
            ):
                assert status == (400 if ids.max() > 8 else 200)
                if status == 200:
                    assert_close(
                        np.array(response_body["outputs"][0]["data"]),
                        model.run({"ids": ids})["y"].ravel(),
                    )
        assert (
            server.read_metric("batch_requests_count") == server.read_metric("batch_requests_sum")
        ) == mixes_rows


def test_text_model_accepts_tensors(server, checkpoints, rng):
    model = sampan.load(checkpoints / CLASSIFIER)
    batches = [select_inputs(model, create_token_batch(rng, 2, 9)) for _ in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert_close(
            list(pool.map(lambda x: infer(server, CLASSIFIER, x), batches)),
            list(map(model.run, batches)),
        )


def test_limits_and_client_disconnects(long_loop_model):
    with run_server(long_loop_model, "--max-queue=2", "--max-body=200") as server:
        assert server.send_request(create_loop_request(0)[0], b" " * 201)[0] == 413
        assert server.send_request(create_loop_request(0)[0], iter([b" " * 150] * 2))[0] == 413
        with (
            server.open_request(*create_loop_request(10**6)),
            server.open_request(*create_loop_request(10**6)),
        ):
            server.wait_for_metric("queue_depth", 2)
            assert server.send_request(*create_loop_request(0)) == (
                429,
                {"error": "the queue is full, at 2 requests"},
            )
            assert server.send_request("/v2/health/ready")[0] == 200
        server.wait_for_metric("dropped", 2)
        assert server.send_request(*create_loop_request(1))[0] == 200
    with run_server(long_loop_model, "--timeout=0.2") as server:
        assert server.send_request(*create_loop_request(10**6))[0] == 503
        server.wait_for_metric("dropped", 1)
        with server.open_request(*create_loop_request(1), withheld_bytes=1) as slow_connection:
            assert b" 503 " in slow_connection.recv(100)


def test_sigterm_drains_pending_requests(long_loop_model):
    with (
        run_server(long_loop_model) as server,
        server.open_request(*create_loop_request(20), withheld_bytes=1) as unfinished_connection,
    ):
        server.wait_for_metric("queue_depth", 1)
        server.process.send_signal(signal.SIGTERM)
        unfinished_connection.sendall(b"}")
        assert b" 200 " in unfinished_connection.recv(100)
        assert server.process.wait(60) == 0


def test_non_loopback_host_requires_an_api_key():
    assert "SAMPAN_API_KEY" in run_cli("serve", TINY_MODEL, "--host=0.0.0.0", status=1)
    assert "empty" in run_cli(
        "serve", TINY_MODEL, "--host=0.0.0.0", status=2, env={"SAMPAN_API_KEY": ""}
    )
    assert "NAME=MODEL" in run_cli("serve", TINY_MODEL, TINY_MODEL, status=1)
    with run_server(TINY_MODEL, "--api-key=secret") as server:
        assert server.address.startswith("127.0.0.1:")
        for key, status in [("", 401), ("Bearer secre", 401), ("Bearer secret", 200)]:
            assert server.send_request("/v1/models", headers={"Authorization": key})[0] == status
        assert [server.send_request(path)[0] for path in ("/metrics", "/v2/health/live")] == [
            401,
            200,
        ]


def test_completions():
    assert "--allow-unauthenticated" in run_cli("completions", "zsh")
