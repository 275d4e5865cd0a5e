import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
from helpers import ROOT, authors_circuits

from keras_lss.circuits import parse, stack


def free_ports(count):
    with ExitStack() as stack_:
        sockets = [
            stack_.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [str(s.getsockname()[1]) for s in sockets]


@pytest.fixture(scope="module")
def client(exported, tmp_path_factory):
    """A client of the example server, which listens on loopback."""
    folder = tmp_path_factory.mktemp("server") / "mlserver"
    shutil.copytree(ROOT / "examples" / "mlserver", folder)
    shutil.copytree(exported, folder / "export")
    http, grpc = free_ports(2)
    environment = os.environ | {"MLSERVER_HTTP_PORT": http, "MLSERVER_GRPC_PORT": grpc}
    command = [Path(sys.executable).with_name("mlserver"), "start", folder]
    with (
        subprocess.Popen(command, env=environment, cwd=folder) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{http}/v2/models/lss", timeout=120, trust_env=False
        ) as client,
    ):
        try:
            for _ in range(600):
                assert server.poll() is None
                with suppress(httpx.TransportError):
                    if client.get("/ready").is_success:
                        break
                time.sleep(0.3)
            yield client
        finally:
            server.kill()


def text_input(*texts):
    return {"name": "circuit", "shape": [len(texts)], "datatype": "BYTES", "data": texts}


def tensor_inputs(text):
    return [
        {"name": name, "shape": array.shape, "datatype": "INT32", "data": array.ravel().tolist()}
        for name, array in stack([parse(text)]).items()
    ]


def infer(client, *inputs):
    response = client.post("/infer", json={"inputs": inputs})
    if response.is_error:
        return {"status": response.status_code, **response.json()}
    return {output["name"]: output["data"] for output in response.json()["outputs"]}


def test_text_and_tensors_are_both_served(client):
    assert infer(client, text_input("3 = α; α MUL α = b", "7 = x")) == {
        "names": ["α", "b", "x", ""],
        "values": [3, 9, 7, -1],
        "iterations": [3, 2],
        "converged": [True, True],
    }
    assert infer(client, *tensor_inputs("a = 3; b = a * a"))["values"] == [3, 9]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([text_input("1 = a; z = b")], "circuit 0: z = b: an operand is not defined"),
        ([text_input(7)], "`circuit` cannot be read"),
        ([text_input("1 = a") | {"name": "text"}], "send either"),
        (tensor_inputs("a = 1")[:2], "send either"),
        ([item | {"shape": [-1]} for item in tensor_inputs("a = 1")], "must be int32 of shape"),
        ([item | {"data": [1.5]} for item in tensor_inputs("a = 1")], "integers"),
        ([item | {"data": [2**32]} for item in tensor_inputs("a = 1")], "cannot be read"),
    ],
)
def test_bad_requests_get_400_and_the_cause(client, inputs, cause):
    reply = infer(client, *inputs)
    assert reply["status"] == 400
    assert cause in reply["error"]


def test_concurrent_requests_good_and_bad_each_get_their_own_answer(client):
    entries = [entry for good in authors_circuits() for entry in (good, {"circuit": "a = a"})]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda e: infer(client, text_input(e["circuit"])), entries))
    for entry, reply in zip(entries, replies, strict=True):
        if "values" in entry:
            assert dict(zip(reply["names"], reply["values"], strict=True)) == entry["values"]
        else:
            assert "cycle" in reply["error"]
