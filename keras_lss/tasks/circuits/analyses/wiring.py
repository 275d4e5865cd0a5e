"""A netlist's trace, in the terms of its author."""

from typing import Any

from keras_lss.tasks.circuits.netlists import Netlist, format_value


def as_wired(data: dict[str, Any], netlist: Netlist) -> dict[str, Any]:
    """Add the author's inputs, outputs and gates, and the values that `simulate` would print."""
    nodes = {node["name"]: node for node in data["nodes"]}
    for node in nodes.values():
        node["hidden"] = True
    for wire in netlist.wires:
        is_input = wire.kind == "INPUT"
        gate = None if is_input else {"kind": wire.kind, "inputs": wire.operands, "text": wire.text}
        nodes[wire.name].update(hidden=False, input=is_input, output=wire.is_output, gate=gate)

    def number(bits: list[int | None]) -> str | None:
        value = sum(1 << place for place, bit in enumerate(bits) if bit)
        return None if None in bits else format_value(value, len(bits))

    given = [number([nodes[wire]["expected"] for wire in port]) for port in netlist.input_wires]
    found = [
        [number([nodes[wire]["values"][row] for wire in port]) for port in netlist.output_wires]
        for row in range(data["iterations"] + 1)
    ]
    return data | {"outputs": found[-1], "netlist": {"inputs": given, "outputs": found}}
