"""Starts `sampan serve` on the loopback interface, and sends requests to it."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import threading
import time

import tritonclient.http as triton
from commands import CLI_PATH
from tritonclient.utils import np_to_triton_dtype


class Server:
    def __init__(self, process):
        self.process = process
        announcement = process.stderr.readline().decode()
        self.address = announcement.split("http://")[1].strip()
        self.grpc_address = announcement.partition("gRPC at ")[2].partition(" ")[0]
        self.log_lines = []
        threading.Thread(target=self.read_log, daemon=True).start()

    def read_log(self):
        with contextlib.suppress(ValueError):
            for line in self.process.stderr:
                self.log_lines.append(line.decode())

    def wait_for_log(self, text, count=1):
        """Return the lines that contain `text`, once there are `count` of them."""
        deadline = time.monotonic() + 60
        while len(lines := [line for line in self.log_lines if text in line]) < count:
            assert time.monotonic() < deadline, text
            time.sleep(0.005)
        return lines

    def send_request(self, path, body=None, headers=None):
        """Return the status code and the response body."""
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=60)) as connection:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, data, headers or {})
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, text if path == "/metrics" else json.loads(text or "null")

    def read_metric(self, name):
        return sum(
            map(
                float,
                re.findall(rf"^sampan_{name}\S* (\S+)", self.send_request("/metrics")[1], re.M),
            )
        )

    def wait_for_metric(self, name, value):
        deadline = time.monotonic() + 60
        while self.read_metric(name) != value:
            assert time.monotonic() < deadline, name
            time.sleep(0.005)

    def open_request(self, path, body, withheld_bytes=0):
        """Send a request except for its last `withheld_bytes`, and return the connection."""
        host, port = self.address.split(":")
        connection, data = socket.create_connection((host, int(port))), json.dumps(body).encode()
        request_head = (
            f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(data)}\r\n\r\n".encode()
        )
        connection.sendall(request_head + data[: len(data) - withheld_bytes])
        return connection


@contextlib.contextmanager
def run_server(*arguments):
    command_line = [CLI_PATH, "serve", "--port=0", *map(str, arguments)]
    with subprocess.Popen(command_line, stderr=subprocess.PIPE) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


def infer(server, model, arrays, is_binary=True):
    inputs = [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in arrays.items()
    ]
    for triton_input, array in zip(inputs, arrays.values(), strict=True):
        triton_input.set_data_from_numpy(array, binary_data=is_binary)
    with triton.InferenceServerClient(server.address) as client:
        names = [output["name"] for output in client.get_model_metadata(model)["outputs"]]
        outputs = (
            None if is_binary else [triton.InferRequestedOutput(name, False) for name in names]
        )
        result = client.infer(model, inputs, outputs=outputs, request_id="7")
    assert result.get_response()["id"] == "7"
    return {name: result.as_numpy(name) for name in names}
