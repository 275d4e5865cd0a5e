import json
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

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 13), reason="MLServer 1.7 needs Python under 3.13"
)


def free_ports(count):
    with ExitStack() as stack_:
        sockets = [
            stack_.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [str(s.getsockname()[1]) for s in sockets]


@pytest.fixture(scope="module")
def client(exported, exported_bfs, tmp_path_factory):
    """A client of the example server, which listens on loopback and has TensorFlow alone."""
    folder = tmp_path_factory.mktemp("server") / "mlserver"
    shutil.copytree(ROOT / "examples" / "mlserver", folder)
    shutil.copytree(exported, folder / "export")
    (folder / "bfs").mkdir()
    settings = {"name": "bfs", "implementation": "runtime.CircuitSolver"}
    settings["parameters"] = {"uri": str(exported_bfs)}
    (folder / "bfs" / "model-settings.json").write_text(json.dumps(settings))
    missing = tmp_path_factory.mktemp("missing")
    for package in ("keras_lss", "keras", "jax"):
        (missing / f"{package}.py").write_text("raise ImportError('not installed')")
    http, grpc = free_ports(2)
    environment = os.environ | {"MLSERVER_HTTP_PORT": http, "MLSERVER_GRPC_PORT": grpc}
    environment["PYTHONPATH"] = str(missing)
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
                    if all(
                        client.get(f"{url}/ready").is_success
                        for url in [*urls(client), bfs_url(client)]
                    ):
                        break
                time.sleep(0.3)
            yield client
        finally:
            server.kill()


def urls(client):
    """Of the model that takes text, and of the one that takes arrays."""
    return [str(client.base_url).rstrip("/") + ending for ending in ("", "-arrays")]


def bfs_url(client):
    return urls(client)[0].removesuffix("lss") + "bfs"


def text_input(*texts):
    return {"name": "circuit", "shape": [len(texts)], "datatype": "BYTES", "data": texts}


def tensor_inputs(text):
    return [
        {"name": name, "shape": array.shape, "datatype": "INT32", "data": array.ravel().tolist()}
        for name, array in stack([parse(text)]).items()
    ]


def infer(client, *inputs, outputs=None):
    wanted = {"outputs": [{"name": name} for name in outputs]} if outputs else {}
    response = client.post("/infer", json={"inputs": inputs, **wanted})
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


@pytest.mark.parametrize(("edges", "parents"), [([1, 0], [0, 0]), ([], [0, -1])])
def test_a_graph_is_served(client, edges, parents):
    inputs = [
        {"name": "x", "shape": [2], "datatype": "INT32", "data": [1, 0]},
        {"name": "edges", "shape": [len(edges) // 2, 2], "datatype": "INT32", "data": edges},
    ]
    reply = client.post(f"{bfs_url(client)}/infer", json={"inputs": inputs}).json()
    found = {output["name"]: output["data"] for output in reply["outputs"]}
    assert (found["values"], found["converged"]) == (parents, [True])


def test_data_may_be_nested(client):
    arrays = stack([parse("a = 3; b = a * a"), parse("a = 4")])
    inputs = [
        {"name": name, "shape": array.shape, "datatype": "INT32", "data": array.tolist()}
        for name, array in arrays.items()
    ]
    assert infer(client, *inputs)["values"] == [3, 9, 4, -1]
    for data in (["3 = a", "4 = a"], [["3 = a"], ["4 = a"]]):
        assert infer(client, text_input() | {"shape": [2, 1], "data": data})["values"] == [3, 4]


def test_a_reply_holds_the_requested_outputs_with_their_shapes(client):
    wanted = [{"name": "values"}, {"name": "converged"}]
    request = {"id": "mine", "inputs": [text_input("3 = a; a = b")], "outputs": wanted}
    reply = client.post("/infer", json=request).json()
    assert reply["id"] == "mine"
    assert reply["outputs"] == [
        {"name": "values", "shape": [1, 2], "datatype": "INT32", "data": [3, 3]},
        {"name": "converged", "shape": [1], "datatype": "BOOL", "data": [True]},
    ]
    refusal = infer(client, *tensor_inputs("a = 1"), outputs=["names"])
    assert refusal["status"] == 400
    assert "no output 'names'" in refusal["error"]


def test_each_model_takes_a_request_with_all_the_inputs_that_it_declares(client):
    text, arrays = ([text_input("3 = a")], tensor_inputs("3 = a"))
    shapes = {"circuit": [-1], "literals": [-1, -1], "operands": [-1, -1, 3]}
    shapes |= {"operators": [-1, -1, 2], "names": [-1, -1], "values": [-1, -1]}
    for url, inputs in zip(urls(client), (text, arrays), strict=True):
        declared = client.get(url).json()
        reply = client.post(f"{url}/infer", json={"inputs": inputs}).json()
        for key, items in (("inputs", inputs), ("outputs", reply["outputs"])):
            assert [(i["name"], i["datatype"], i["shape"]) for i in declared[key]] == [
                (i["name"], i["datatype"], shapes.get(i["name"], [-1])) for i in items
            ]
        assert reply["outputs"][-1]["data"] == [3]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([text_input("1 = a; z = b")], "circuit 0: z = b: an operand is not defined"),
        ([text_input(7)], "`circuit` cannot be read"),
        ([text_input("1 = a") | {"name": "text"}], "send exactly"),
        (tensor_inputs("a = 1")[:2], "send exactly"),
        ([item | {"shape": [-1]} for item in tensor_inputs("a = 1")], "must be INT32 of shape"),
        ([item | {"datatype": "FP32"} for item in tensor_inputs("a = 1")], "must be INT32"),
        ([text_input("1 = a") | {"datatype": "INT32"}], "must be BYTES"),
        ([text_input("1 = a")] * 2, "send exactly"),
        ([text_input("1 = a") | {"shape": [2]}], "its shape is [2], and that of its data [1]"),
        ([text_input(["1 = a"], [])], "expected strings"),
        ([item | {"data": [[1], [1]]} for item in tensor_inputs("1 = a; 1 = b")], "data [2, 1]"),
        ([item | {"data": [1.5]} for item in tensor_inputs("a = 1")], "integers"),
        ([item | {"data": [2**32]} for item in tensor_inputs("a = 1")], "cannot be read"),
    ],
)
def test_bad_requests_get_400_and_the_cause(client, inputs, cause):
    reply = infer(client, *inputs)
    assert reply["status"] == 400
    assert cause in reply["error"]


def test_concurrent_requests_good_and_bad_each_get_their_own_answer(client):
    entries = [entry for good in authors_circuits()[:8] for entry in (good, {"circuit": "a = a"})]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda e: infer(client, text_input(e["circuit"])), entries))
    for entry, reply in zip(entries, replies, strict=True):
        if "values" in entry:
            assert dict(zip(reply["names"], reply["values"], strict=True)) == entry["values"]
        else:
            assert "cycle" in reply["error"]
