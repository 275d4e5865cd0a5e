"""From the two checks to a verdict."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any

from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.printer import to_text
from keras_lss.circuits.proof.names import NameCheck, check_names, confusions
from keras_lss.circuits.proof.steps import StepCheck, check_steps
from keras_lss.core.latent_solver import LatentSolver

FORMAT = 1


@dataclass(frozen=True)
class Proof:
    """The keys of `prove --json`. The lookup's are `None` if a wrong step ended the proof first."""

    proved: bool
    max_nodes: int
    reason: str | None
    counterexample: str | None  # A circuit that `solve` was seen to get wrong.
    step_cases: int
    step_margin: float
    step_rounding: float
    float32_step_margin: float
    float32_difference: float
    name_pairs: int | None  # Those that the model scored. A bound covers any others.
    lookup_margin: float | None
    lookup_rounding: float | None
    seconds: float

    def as_dict(self) -> dict[str, Any]:
        """Without what does not apply, or is not a number that JSON can hold."""
        known = {key: value for key, value in asdict(self).items() if value is not None}
        plain = {k: v for k, v in known.items() if not isinstance(v, float) or isfinite(v)}
        return plain | {"format": FORMAT}


def prove(model: LatentSolver, max_nodes: int) -> Proof:
    began = time.monotonic()
    steps, names = check_steps(model), None
    reason, counterexample = _step_fault(steps), _first_failure(model, steps.failures)
    if not counterexample:
        names = check_names(model, max_nodes)
        reason = _name_fault(names) or reason
        counterexample = _first_failure(model, confusions(model, names, max_nodes))
    return Proof(
        proved=reason is None,
        max_nodes=max_nodes,
        reason=reason,
        counterexample=counterexample,
        step_cases=steps.cases,
        step_margin=float(steps.margin),
        step_rounding=float(steps.rounding),
        float32_step_margin=float(steps.float32_margin),
        float32_difference=float(steps.float32_difference),
        name_pairs=names.pairs_scored if names else None,
        lookup_margin=float(names.margins.min()) if names else None,
        lookup_rounding=float(names.rounding) if names else None,
        seconds=round(time.monotonic() - began, 1),
    )


# Each test is written so that NaN fails it.
def _step_fault(steps: StepCheck) -> str | None:
    if steps.wrong:
        return f"one step is wrong in {steps.wrong:,} of {steps.cases:,} cases"
    if not steps.margin > steps.rounding:
        return f"a step's margin of {steps.margin:.3g} is within rounding, {steps.rounding:.3g}"
    if not steps.margin > 4 * steps.float32_difference:
        return f"float32 and float64 differ by {steps.float32_difference:.3g}, too near the margin"
    return None


def _name_fault(names: NameCheck) -> str | None:
    if (least := names.margins.min()) > names.rounding:
        return None
    name = int(names.margins.argmin())
    if least > 0:
        return f"name {name} wins by {least:.3g}, which is within rounding, {names.rounding:.3g}"
    return f"the lookup confuses name {name} with another (a margin of {least:.3g})"


def _first_failure(model: LatentSolver, circuits: Iterable[Circuit]) -> str | None:
    for circuit in circuits:
        solution = model.solve(circuit)
        if solution.values != model.task.answers(circuit) or not solution.converged:
            return to_text(circuit)
    return None
