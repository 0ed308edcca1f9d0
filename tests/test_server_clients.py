"""Tests `sampan serve` with the client packages of other servers."""

import http.client

import cohere
import numpy as np
import openai
import pytest
import sampan
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from huggingface_hub import InferenceClient
from langchain_openai import OpenAIEmbeddings
from openapi_spec_validator import validate
from oracle import TINY_MODEL, assert_close, export_layer
from paddle.nn import Tanh
from servers import infer, run_server
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "Ernie3-ForSequenceClassification"
QUERY = "How many people live in Berlin?"
DOCUMENTS = ["A sampan is a boat.", "Berlin has 3.7 million inhabitants.", "Berlin has museums."]


@pytest.fixture(scope="module")
def server(checkpoints, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "tanh"
    tanh = export_layer(Tanh(), directory, {"x": np.ones((1, 3), "f4")})
    models = [TINY_MODEL, tanh, ENCODER, RERANKER, checkpoints / CLASSIFIER]
    with run_server(*models, "--grpc-port=0") as server:
        yield server


@pytest.fixture(scope="module")
def embed():
    return sampan.pipeline("embed", ENCODER)


@pytest.fixture(scope="module")
def scores():
    rerank = sampan.pipeline("rerank", RERANKER, activation="sigmoid")
    return np.float32([result["score"] for result in rerank(DOCUMENTS, query=QUERY)])


@pytest.fixture
def grpc_client(server):
    with triton_grpc.InferenceServerClient(server.grpc_address) as client:
        yield client


def create_grpc_inputs(arrays):
    return [
        triton_grpc.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def test_langchain(server, embed):
    settings = {"model": ENCODER, "base_url": f"http://{server.address}/v1", "api_key": "none"}
    client = OpenAIEmbeddings(**settings, check_embedding_ctx_length=False)
    assert_close(np.float32(client.embed_documents(DOCUMENTS)), embed(DOCUMENTS))
    # By default it sends the ids of OpenAI's tokenizer.
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        client.client.create(model=ENCODER, input=[[32, 15688]])


def test_openai_retrieves_a_model_by_its_hub_id(server):
    client = openai.OpenAI(base_url=f"http://{server.address}/v1", api_key="none")
    assert len(client.models.retrieve(ENCODER).revision) == 40


def test_cohere(server, scores):
    client = cohere.ClientV2("none", base_url=f"http://{server.address}")
    results = client.rerank(model=RERANKER, query=QUERY, documents=DOCUMENTS, top_n=2).results
    assert [result.index for result in results] == [1, 2]
    assert_close(np.float32([result.relevance_score for result in results]), scores[1:])
    with pytest.raises(cohere.BadRequestError, match="max_tokens_per_doc"):
        client.rerank(model=RERANKER, query=QUERY, documents=DOCUMENTS, max_tokens_per_doc=9)
    with pytest.raises(cohere.NotFoundError, match="no such model"):
        client.rerank(model="other", query=QUERY, documents=DOCUMENTS)


def test_hub_client(server, embed):
    client = InferenceClient(f"http://{server.address}/embed")
    assert_close(client.feature_extraction(DOCUMENTS[0]), embed(DOCUMENTS[:1]))
    unnormalized = client.feature_extraction(DOCUMENTS[0], normalize=False, truncate=True)
    assert_close(unnormalized, embed(DOCUMENTS[:1], normalize=False))


def test_predict_route(server, checkpoints):
    expected = sampan.pipeline("classify", checkpoints / CLASSIFIER)("今天")
    status, predictions = server.send_request("/predict", {"inputs": "今天"})
    assert status == 200
    assert predictions[0] == pytest.approx({key: expected[key] for key in ["label", "score"]})
    assert server.send_request("/predict", {"inputs": [["今天"]]})[1] == [predictions]


def test_text_embeddings_inference_routes(server, embed, scores):
    assert server.send_request("/health") == (200, None)
    vectors = server.send_request("/embed", {"inputs": DOCUMENTS, "dimensions": 9})[1]
    assert_close(np.float32(vectors), embed(DOCUMENTS, dimensions=9))
    request = {"query": QUERY, "texts": DOCUMENTS, "return_text": True}
    ranking = server.send_request("/rerank", request)[1]
    assert [row["text"] for row in ranking] == [DOCUMENTS[index] for index in [1, 2, 0]]
    assert_close(np.float32([row["score"] for row in ranking]), scores[[1, 2, 0]])
    assert server.send_request("/rerank", request | {"raw_scores": True})[1][0]["score"] > 1
    [tokens] = server.send_request(f"/tokenize?model={ENCODER}", {"inputs": "Zürich"})[1]
    assert tokens == [
        {"id": 101, "text": "[CLS]", "special": True, "start": None, "stop": None},
        {"id": 10204, "text": "Zürich", "special": False, "start": 0, "stop": 7},
        {"id": 102, "text": "[SEP]", "special": True, "start": None, "stop": None},
    ]
    info = server.send_request(f"/info?model={ENCODER}")[1]
    assert info["model_type"] == {"embedding": {"pooling": "mean"}}
    assert info["max_input_length"] == 256


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"inputs": "word " * 300, "truncate": False}, 413, "more tokens"),
        ({"truncation_direction": "Left"}, 400, "truncation_direction"),
        ({"raw_scores": True}, 400, "raw_scores"),
        ({"prompt_name": "passage"}, 400, "passage"),
        ({"pooling": "cls"}, 400, "pooling"),
    ],
)
def test_fields_are_not_ignored(server, fields, status, message):
    actual_status, body = server.send_request("/embed", {"inputs": "x"} | fields)
    assert actual_status == status
    assert message in body["error"]


@pytest.mark.parametrize("is_binary", [True, False])
def test_triton_sends_and_receives_nan(server, is_binary):
    x = np.float32([[np.nan, np.inf, -np.inf]])
    [output] = infer(server, "tanh", {"x": x}, is_binary).values()
    np.testing.assert_array_equal(output, np.tanh(x))


def test_raw_binary_request(server):
    x = np.float32([[0.5, 0, -2]])
    connection = http.client.HTTPConnection(server.address)
    headers = {"Inference-Header-Content-Length": "0"}
    connection.request("POST", "/v2/models/tanh/infer", x.tobytes(), headers)
    response = connection.getresponse()
    result = triton_http.InferenceServerClient.parse_response_body(
        response.read(), header_length=int(response.headers["Inference-Header-Content-Length"])
    )
    connection.close()
    [output] = result.get_response()["outputs"]
    assert_close(result.as_numpy(output["name"]).reshape(1, 3), np.tanh(x))


def test_grpc_metadata(grpc_client):
    assert grpc_client.is_server_live()
    assert grpc_client.is_server_ready()
    assert grpc_client.is_model_ready(TINY_MODEL.name)
    assert not grpc_client.is_model_ready(TINY_MODEL.name, "2")
    assert grpc_client.get_server_metadata().name == "sampan"
    lengths = grpc_client.get_model_metadata(TINY_MODEL.name).inputs[2]
    assert (lengths.name, lengths.datatype, lengths.shape) == ("lengths", "INT64", [-1])
    config = grpc_client.get_model_config("tanh", as_json=True)["config"]
    assert config["input"][0]["data_type"] == "TYPE_FP32"
    assert "tanh" in [model.name for model in grpc_client.get_model_repository_index().models]
    with pytest.raises(InferenceServerException, match="UNIMPLEMENTED"):
        grpc_client.get_system_shared_memory_status()


def test_grpc_inference(grpc_client, tiny_model, tiny_inputs):
    expected = tiny_model.run(tiny_inputs)
    result = grpc_client.infer(TINY_MODEL.name, create_grpc_inputs(tiny_inputs), request_id="7")
    assert result.get_response().id == "7"
    assert_close({name: result.as_numpy(name) for name in expected}, expected, 0)
    last_name = list(expected)[-1]
    outputs = [triton_grpc.InferRequestedOutput(last_name)]
    result = grpc_client.infer(TINY_MODEL.name, create_grpc_inputs(tiny_inputs), outputs=outputs)
    assert [output.name for output in result.get_response().outputs] == [last_name]
    invalid = create_grpc_inputs(tiny_inputs | {"input_ids": tiny_inputs["input_ids"] - 5})
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*out of range"):
        grpc_client.infer(TINY_MODEL.name, invalid)
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        grpc_client.infer("other", invalid)


def test_grpc_typed_contents(grpc_client):
    """KServe's client sends numbers in these fields."""
    request = triton_grpc.service_pb2.ModelInferRequest(model_name="tanh")
    tensor = request.inputs.add(name="x", datatype="FP32", shape=[1, 3])
    tensor.contents.fp32_contents.extend([1, 2, 3])
    result = triton_grpc.InferResult(grpc_client._client_stub.ModelInfer(request))
    assert_close(
        result.as_numpy(result.get_response().outputs[0].name), np.tanh([[1, 2, 3]]).astype("f4")
    )


def test_openapi_document_describes_the_routes(server):
    document = server.send_request("/openapi.json")[1]
    validate(document)
    assert {"/v1/tag", "/v1/answer", "/v1/ocr", "/v2/rerank", "/embed"} < set(document["paths"])
    for path, operations in document["paths"].items():
        for method in {"get", "post"} & set(operations):
            concrete_path = path.format(name="tanh", version="1")
            status, body = server.send_request(concrete_path, None if method == "get" else {})
            assert status != 405, path
            assert "no such route" not in str(body), path
