"""What an export refuses. It states these in assets.extra/keras_lss.json."""

from dataclasses import dataclass
from typing import Self

from keras_lss.circuits.parser import max_characters

_REQUEST_NODES = 64 * 4_096
_REQUEST_BYTES = 64 * _REQUEST_NODES  # A generated equation takes under 50 bytes.


@dataclass(frozen=True)
class Limits:
    max_nodes: int
    max_iterations: int
    max_circuit_bytes: int
    max_request_nodes: int  # Circuits × the nodes of the largest, to which a reply is padded.
    max_request_bytes: int

    @classmethod
    def of(cls, max_nodes: int, max_iterations: int) -> Self:
        """A request always has room for one circuit of `max_nodes`."""
        circuit_bytes = max_characters(max_nodes)
        return cls(
            max_nodes,
            max_iterations,
            max_circuit_bytes=circuit_bytes,
            max_request_nodes=max(_REQUEST_NODES, max_nodes),
            max_request_bytes=max(_REQUEST_BYTES, circuit_bytes),
        )
