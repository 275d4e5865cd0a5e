"""`simulate` and `simulate_many`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from keras_lss.errors import InputError, check_cap, located
from keras_lss.runtime import progress
from keras_lss.runtime.files import content_lines, open_text, source_name, source_of
from keras_lss.runtime.machine import MAX_ITERATIONS
from keras_lss.runtime.shipped import BOOLEAN_MODEL, find_model
from keras_lss.storage import Consent, ModelSource, Opened
from keras_lss.tasks.base import Ending
from keras_lss.tasks.circuits.circuit import Circuit
from keras_lss.tasks.circuits.netlist_files import read_netlist
from keras_lss.tasks.circuits.netlists import Netlist
from keras_lss.tasks.circuits.network import Network, solve_for_each
from keras_lss.tasks.circuits.task import default_cap

Inputs = Sequence[int | str] | Mapping[str, int]

_EMPTY = 2


@dataclass(frozen=True)
class Simulation:
    """One run of a netlist. `wires` maps each wire's name to 0, 1, or `None` for empty."""

    outputs: list[int | None]  # `None` if one of its wires is still empty.
    widths: list[int]  # The bits in each output.
    iterations: int
    converged: bool
    _names: Sequence[str] = field(repr=False)
    _bits: bytes = field(repr=False)

    @cached_property
    def wires(self) -> dict[str, int | None]:
        bits = [None if bit == _EMPTY else bit for bit in self._bits]
        return dict(zip(self._names, bits, strict=False))


def simulate(
    netlist: str | Path | Netlist,
    inputs: Inputs = (),
    model: ModelSource = BOOLEAN_MODEL,
    *,
    max_iterations: int | None = None,
    allow_import: Consent = None,
) -> Simulation:
    """Have the network work out every wire of a Boolean netlist.

    Args:
        netlist: A `Netlist`, or a .bench, BLIF, AIGER or Bristol Fashion file.
        inputs: The inputs' values, in order or by name.
        model: A model of Boolean circuits, or its name or path.
        max_iterations: The run is given up after this many.
        allow_import: The import paths of the parts that the model may import.

    Examples:
        >>> keras_lss.simulate("adder64.txt", [2, 3]).outputs
        [5]
    """
    (result,) = simulate_many(
        netlist, [inputs], model, max_iterations=max_iterations, allow_import=allow_import
    )
    return result


def simulate_many(
    netlist: str | Path | Netlist,
    vectors: Iterable[Inputs] | str | Path,
    model: ModelSource = BOOLEAN_MODEL,
    *,
    max_iterations: int | None = None,
    allow_import: Consent = None,
) -> Iterator[Simulation]:
    """Run a netlist on many inputs together, and yield the results in order.

    Args:
        vectors: The `inputs` of each run, or the path of a file with a line for each. All are
            checked before the first runs. The other arguments are as in `simulate`.

    Examples:
        >>> [run.outputs for run in keras_lss.simulate_many("adder64.txt", [[2, 3], [4, 4]])]
        [[5], [8]]
    """
    check_cap(max_iterations)
    opened = Opened(model, allow_import)
    gates, circuit = netlist_circuit(netlist, None, opened)
    leaves = []
    for place, inputs in _placed(vectors):
        with located(place):
            leaves.append(gates.leaves(inputs).astype(np.int8))

    def results(runs: Iterator[Ending]) -> Iterator[Simulation]:
        with progress.shown(f"simulating {len(circuit):,} nodes", len(leaves)):
            for values, iterations, stopped, _ in runs:
                bits = values.astype(np.uint8).tobytes()
                converged, widths = stopped and _EMPTY not in bits, gates.output_widths
                outputs = gates.output_values(values)
                yield Simulation(outputs, widths, iterations, converged, circuit.names, bits)

    if network := _network(model, opened):
        cap = min(max_iterations or default_cap(len(circuit)), MAX_ITERATIONS)
        return results(solve_for_each(network, circuit, np.array(leaves), cap))
    return results(_one_by_one(opened, circuit, leaves, max_iterations))


def netlist_circuit(
    source: str | Path | Netlist, inputs: Inputs | None, opened: Opened
) -> tuple[Netlist, Circuit]:
    """With 0 on every input wire, if `inputs` is `None`."""
    opened.spec.require_circuits("a netlist")
    given, signature = isinstance(source, Netlist), opened.spec.task_table.signature
    limit = opened.spec.reading_limit
    netlist = source if isinstance(source, Netlist) else read_netlist(Path(source), limit)
    with located("the netlist" if given else source):
        circuit = (
            netlist.structure(signature) if inputs is None else netlist.circuit(inputs, signature)
        )
        opened.spec.as_read(circuit)
    opened.warn_if_slow(len(circuit))
    return netlist, circuit


def _placed(vectors: Iterable[Inputs] | str | Path) -> Iterator[tuple[str, Inputs]]:
    """Each vector, after the place that a message about it names."""
    if not isinstance(vectors, str | PathLike):
        yield from ((f"vector {number}", inputs) for number, inputs in enumerate(vectors, 1))
        return
    name, line = source_name(path := Path(vectors)), None
    with located(name), open_text(source_of(path)) as file:
        for number, line in content_lines(file, 2**22):
            values = re.split(r"\s#", line)[0].split()
            if any("," in value.rpartition("=")[2] for value in values):
                raise InputError(f"line {number}: put spaces between the values, and no comma")
            yield f"{name}: line {number}", values
        if line is None:
            raise InputError("holds no vector; give a line of values for each run")


def _network(model: ModelSource, opened: Opened) -> Network | None:
    """A lookup model's. A stored one is read with no backend, whose start would take longest."""
    if not opened.spec.architecture.supports_incremental_solve:
        return None
    if isinstance(model, str | PathLike):
        return Network.read(find_model(model), opened.spec)
    solver = opened.latent("simulate")
    return Network.of(solver) if solver.is_as_built else None


def _one_by_one(
    opened: Opened, circuit: Circuit, leaves: list[np.ndarray], cap: int | None
) -> Iterator[Ending]:
    """Any other kind of model gets a circuit for each vector."""
    circuits = (replace(circuit, literals=np.r_[r, circuit.literals[len(r) :]]) for r in leaves)
    for solution in opened.solver.solve_many(circuits, cap):
        values = [_EMPTY if value is None else value for value in solution.values.values()]
        yield Ending(np.array(values), solution.iterations, solution.converged)
