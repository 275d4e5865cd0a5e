"""How many circuits a model solves."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.task import Task
from keras_lss.core.solution import Solution
from keras_lss.errors import InputError

Answered = tuple[Circuit, Mapping[str, int]]
Solve = Callable[[Iterable[Circuit]], Iterator[Solution]]


class Attempt(NamedTuple):
    circuit: Circuit
    solution: Solution
    right: list[bool]  # For each named node.

    @property
    def solved(self) -> bool:
        """The model stopped by itself, with every named node right."""
        return self.solution.converged and all(self.right)


@dataclass(frozen=True)
class Score:
    """The keys of `eval --json`. Those from `shape` on say which circuits were scored, and how."""

    nodes: int
    circuits: int
    solved: int
    accuracy: float
    interval: tuple[float, float]
    node_accuracy: float
    converged: int
    mean_iterations: float
    max_iterations: int
    shape: str | None = None
    depth: int | None = None
    seed: int | None = None
    leaves: int | None = None
    file: str | None = None
    sharpness: float | None = None
    diagnostic: str | None = None

    def as_dict(self) -> dict[str, Any]:
        """Without the keys that do not apply."""
        fields = asdict(self).items()
        return {k: v for k, v in fields if v is not None or (k == "depth" and self.shape)}


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval, which stays honest at 0% and 100%."""
    z = NormalDist().inv_cdf(0.975)
    centre = successes + z**2 / 2
    spread = z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    low, high = ((centre + side * spread) / (trials + z**2) for side in (-1, 1))
    return round(abs(low), 6), round(high, 6)


def attempts(solve: Solve, circuits: Iterable[Circuit | Answered], task: Task) -> Iterator[Attempt]:
    """Mark a stream of circuits, each against the answers it comes with or the exact ones."""
    unmarked: deque[Answered] = deque()

    def questions() -> Iterator[Circuit]:
        for item in circuits:
            unmarked.append((item, task.answers(item)) if isinstance(item, Circuit) else item)
            yield unmarked[-1][0]

    for solution in solve(questions()):
        circuit, answers = unmarked.popleft()
        yield Attempt(circuit, solution, [solution.values[n] == answers[n] for n in circuit.names])


def summarise(marked: Iterable[Attempt], **labels: Any) -> Score:
    count = solved = converged = nodes = right_nodes = iterations = most_iterations = largest = 0
    for attempt in marked:
        count += 1
        solved += attempt.solved
        converged += attempt.solution.converged
        nodes += len(attempt.right)
        right_nodes += sum(attempt.right)
        iterations += attempt.solution.iterations
        most_iterations = max(most_iterations, attempt.solution.iterations)
        largest = max(largest, len(attempt.right))
    if not count:
        raise InputError("there is no circuit to score")
    return Score(
        nodes=largest,
        circuits=count,
        solved=solved,
        accuracy=solved / count,
        interval=wilson_interval(solved, count),
        node_accuracy=right_nodes / nodes,
        converged=converged,
        mean_iterations=round(iterations / count, 2),
        max_iterations=most_iterations,
        **labels,
    )
