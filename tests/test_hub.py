"""Loading by hub id, against a mock hub on the loopback interface."""

import hashlib
import json
import pickle
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import sampan
from commands import run_cli, run_cli_json
from ocr_pages import LINES, draw_notice
from oracle import TINY_MODEL
from servers import run_server


class MockHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        parts = self.path.split("?")[0].strip("/").split("/")
        directory = self.server.models.get("/".join(parts[2:4] if parts[0] == "api" else parts[:2]))
        if directory is None or "/".join(parts[4:]) in self.server.missing_files:
            self.send_error(404)
            return b""
        if parts[0] == "api":
            names = [file.name for file in directory.iterdir()] + [
                "pytorch_model.bin",
                "0/../../config.json",
            ]
            files = [{"rfilename": name} for name in names]
            body = json.dumps({"id": "x", "sha": self.server.commit, "siblings": files}).encode()
        else:
            body = (directory / parts[4]).read_bytes()
            self.server.fetched_files.add(parts[4])
        is_faulty = self.command == "GET" and parts[4] == "vocab.txt" and self.server.faults
        fault = self.server.faults.pop(0) if is_faulty else None
        etag = hashlib.sha256(body).hexdigest()
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.max_offset = max(self.server.max_offset, offset)
        body = b"Too many requests" if fault == "429" else body[offset:]
        self.send_response(429 if fault == "429" else 206 if offset else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{etag}"')
        self.send_header("X-Repo-Commit", self.server.commit)
        self.end_headers()
        if fault == "stall":
            self.server.is_stalled.set()
            self.rfile.read()
        return {"truncated": body[: len(body) // 2], "corrupt": body[::-1], "stall": b""}.get(
            fault, body
        )

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(checkpoints, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler)
    server.models = {
        "owner/tagger": checkpoints / "Bert-ForTokenClassification",
        "owner/crf": TINY_MODEL,
    }
    server.commit, server.fetched_files, server.missing_files = "a" * 40, set(), set()
    server.faults, server.max_offset, server.is_stalled = [], 0, threading.Event()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


def test_download_uses_the_standard_cache_and_works_offline(hub, tmp_path):
    expected = run_cli_json("tag", hub.models["owner/tagger"], "Maria")
    with ThreadPoolExecutor(3) as pool:
        assert (
            list(pool.map(lambda _: run_cli_json("tag", "owner/tagger", "Maria"), range(3)))
            == [expected] * 3
        )
    assert "expected.json" not in hub.fetched_files
    assert huggingface_hub.try_to_load_from_cache("owner/tagger", "vocab.txt", tmp_path / "cache")
    hub.shutdown()
    hub.server_close()
    assert run_cli_json("tag", "owner/tagger", "Maria") == expected
    assert run_cli_json("tag", "owner/tagger", "Maria", env={"HF_HUB_OFFLINE": "1"}) == expected
    assert "the hub cannot be reached" in run_cli("tag", "owner/other", "Maria", status=1)


def test_update_is_fetched_and_failed_update_keeps_the_cached_revision(hub, checkpoints):
    old = run_cli_json("tag", "owner/tagger", "Maria")
    hub.models["owner/tagger"] = newer = checkpoints / "Ernie3-ForTokenClassification"
    hub.commit, hub.missing_files = "b" * 40, {"model_state.pdparams"}
    assert run_cli_json("tag", "owner/tagger", "Maria") == old
    hub.missing_files = set()
    assert (
        run_cli_json("tag", "owner/tagger", "Maria") == run_cli_json("tag", newer, "Maria") != old
    )


def test_exported_program_loads_by_id_in_every_interface(hub, tiny_model):
    assert sampan.load("owner/crf").inputs == tiny_model.inputs
    assert sampan.inference.create_predictor(sampan.inference.Config("owner/crf")).get_input_names()
    assert "viterbi_decode" in run_cli("inspect", "owner/crf@main")
    assert hub.fetched_files == {"inference.json", "inference.pdiparams"}


def test_missing_model_error_names_the_cause(hub, tmp_path, monkeypatch):
    assert "the hub has no such model" in run_cli("inspect", "owner/none", status=1)
    assert "HF_HUB_OFFLINE" in run_cli(
        "inspect", "owner/crf", status=1, env={"HF_HUB_OFFLINE": "1"}
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "owner").mkdir()
    assert "no such directory" in run_cli("inspect", "owner/crf", status=1)


def test_unsupported_model_is_refused_before_its_weights_are_fetched(hub, copy_checkpoint):
    hub.models["owner/decoder"] = copy_checkpoint("Bert-torch", model_type="llama")
    assert "llama" in run_cli("embed", "owner/decoder", "a", status=1)
    assert "config.json" in hub.fetched_files
    assert "model.safetensors" not in hub.fetched_files


def test_pickle_pins_the_revision_and_loads_with_an_empty_cache(hub, tmp_path, monkeypatch):
    tag = sampan.pipeline("tag", "owner/tagger")
    assert f"owner/tagger@{hub.commit}".encode() in pickle.dumps(tag)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "another"))
    assert pickle.loads(pickle.dumps(tag))("Maria") == tag("Maria")


@pytest.mark.parametrize("fault", ["truncated", "corrupt", "429", "stall"])
def test_failed_download_is_retried_and_never_cached(hub, monkeypatch, fault):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    expected = run_cli_json("tag", hub.models["owner/tagger"], "Maria")
    hub.faults = [fault] * 100
    run_cli("tag", "owner/tagger", "Maria", status=1)
    hub.faults = [fault]
    assert run_cli_json("tag", "owner/tagger", "Maria") == expected
    assert (hub.max_offset > 0) == (fault == "truncated")


@pytest.mark.parametrize("corruption", ["missing", "truncated"])
def test_corrupt_snapshot_is_repaired_or_rejected(hub, tmp_path, corruption):
    expected = run_cli_json("tag", "owner/tagger", "Maria")
    (path,) = tmp_path.glob("cache/*/snapshots/*/vocab.txt")
    path.unlink() if corruption == "missing" else path.write_bytes(path.read_bytes()[:100])
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "vocab.txt" in run_cli("tag", "owner/tagger", "Maria", status=1, env=offline)
    assert run_cli_json("tag", "owner/tagger", "Maria") == expected


def test_partial_snapshot_from_another_client_is_completed(hub, checkpoints, tmp_path):
    hub.models["owner/encoder"] = source = checkpoints / "Bert-Model"
    snapshot = tmp_path / "cache/models--owner--encoder/snapshots" / hub.commit
    shutil.copytree(source, snapshot)
    (snapshot.parent.parent / "refs").mkdir()
    (snapshot.parent.parent / "refs/main").write_text(hub.commit)
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "modules.json" in run_cli("embed", "owner/encoder", "Maria", status=1, env=offline)
    expected = run_cli_json("embed", source, "Maria")
    assert run_cli_json("embed", "owner/encoder", "Maria") == expected
    assert run_cli_json("embed", "owner/encoder", "Maria", env=offline) == expected


def test_a_tilde_in_hf_home_is_the_home_directory(hub, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_CACHE")
    monkeypatch.chdir(tmp_path)
    run_cli("inspect", "owner/crf", env={"HF_HOME": "~/hf", "HOME": str(tmp_path)})
    assert [path.name for path in tmp_path.iterdir()] == ["hf"]


def test_ctrl_c_stops_a_stalled_download(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "100000")
    hub.faults = ["stall"]

    def interrupt_when_stalled():
        hub.is_stalled.wait()
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt_when_stalled, daemon=True).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sampan.pipeline("tag", "owner/tagger")
    finally:
        signal.signal(signal.SIGINT, previous)


def test_served_model_is_addressable_by_hub_id(hub):
    with run_server("owner/tagger") as server:
        for name in ["tagger", "owner/tagger"]:
            assert server.send_request("/v1/tag", {"model": name, "input": "Maria"})[0] == 200
            assert server.send_request(f"/v2/models/{name}/ready") == (
                200,
                {"name": name, "ready": True},
            )


def test_ocr_downloads_its_default_models(hub, ocr_models, tmp_path):
    hub.models["PaddlePaddle/PP-OCRv6_small_det"] = ocr_models["detector"]
    hub.models["PaddlePaddle/PP-OCRv6_small_rec"] = ocr_models["recognizer"]
    path = tmp_path / "notice.png"
    draw_notice().save(path)
    assert run_cli("ocr", path).splitlines() == LINES
    assert hub.fetched_files == {"inference.json", "inference.pdiparams", "inference.yml"}
    ocr = pickle.loads(pickle.dumps(sampan.pipeline("ocr")))
    assert ocr(path)[0]["text"].splitlines() == LINES
    with run_server("--ocr") as server:
        _, response = server.send_request("/v1/ocr", path.read_bytes())
    assert response["pages"][0]["text"].splitlines() == LINES
