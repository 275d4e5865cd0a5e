"""`simulate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from keras_lss.api.opening import ModelSource, Opened
from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.netlists import Netlist, read_netlist
from keras_lss.core.spec import Consent
from keras_lss.errors import located
from keras_lss.runtime import progress
from keras_lss.runtime.shipped import BOOLEAN_MODEL

Inputs = Sequence[int | str] | Mapping[str, int]


@dataclass(frozen=True)
class Simulation:
    outputs: list[int | None]  # `None` if one of its wires is still empty.
    widths: list[int]  # The bits in each output.
    iterations: int
    converged: bool
    wires: dict[str, int | None] = field(repr=False)


def simulate(
    netlist: str | Path | Netlist,
    inputs: Inputs = (),
    model: ModelSource = BOOLEAN_MODEL,
    *,
    max_iterations: int | None = None,
    allow_import: Consent = None,
) -> Simulation:
    """Have the network work out every wire of a .bench, AIGER or Bristol Fashion netlist."""
    opened = Opened(model, allow_import)
    netlist, circuit = netlist_circuit(netlist, inputs, opened)
    solver = opened.solver
    with progress.shown(f"simulating {len(circuit):,} nodes", 1):
        solution = solver.solve(circuit, max_iterations)
    outputs, widths = netlist.outputs(solution.values), netlist.output_widths
    return Simulation(outputs, widths, solution.iterations, solution.converged, solution.values)


def netlist_circuit(
    source: str | Path | Netlist, inputs: Inputs, opened: Opened
) -> tuple[Netlist, Circuit]:
    given = isinstance(source, Netlist)
    limit = opened.spec.reading_limit
    netlist = source if isinstance(source, Netlist) else read_netlist(Path(source), limit)
    with located("the netlist" if given else source):
        circuit = netlist.circuit(inputs, opened.spec.signature)
        opened.spec.as_read(circuit)
    opened.warn_if_slow(len(circuit))
    return netlist, circuit
