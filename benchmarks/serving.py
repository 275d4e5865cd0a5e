"""Throughput and latency of a server on this machine, started as docs/serving.md says.

python benchmarks/serving.py --nodes 32 --clients 4
"""

import argparse
import json
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from keras_lss.circuits import Circuit, evaluate, generate, to_text


def timed_request(port: int, circuit: Circuit) -> tuple[float, list[int]]:
    text = {"name": "circuit", "shape": [1], "datatype": "BYTES", "data": [to_text(circuit)]}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v2/models/lss/infer",
        json.dumps({"inputs": [text]}).encode(),
        {"Content-Type": "application/json"},
    )
    began = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        outputs = {output["name"]: output["data"] for output in json.load(response)["outputs"]}
    return time.perf_counter() - began, outputs["values"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("port", 8080), ("nodes", 32), ("clients", 1), ("requests", 500)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    options = parser.parse_args()

    circuits = list(generate(options.nodes, options.requests))
    timed_request(options.port, circuits[0])  # The first request loads the graph.
    began = time.perf_counter()
    with ThreadPoolExecutor(options.clients) as pool:
        replies = list(pool.map(lambda circuit: timed_request(options.port, circuit), circuits))
    elapsed = time.perf_counter() - began

    seconds, values = zip(*replies, strict=True)
    right = sum(found == evaluate(c).tolist() for found, c in zip(values, circuits, strict=True))
    median, p99 = 1000 * np.percentile(seconds, [50, 99])
    print(
        f"{options.nodes} nodes, {options.clients} clients: {right}/{len(circuits)} right, "
        f"{len(circuits) / elapsed:.1f} circuits/s, median {median:.0f} ms, p99 {p99:.0f} ms"
    )


if __name__ == "__main__":
    main()
