"""How many circuits a model solves."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from statistics import NormalDist
from typing import Any, NamedTuple

from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.exact import evaluate
from keras_lss.models.solving import Solution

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


def exact_answers(circuit: Circuit) -> dict[str, int]:
    return dict(zip(circuit.names, evaluate(circuit).tolist(), strict=False))


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval, which stays honest at 0% and 100%."""
    z = NormalDist().inv_cdf(0.975)
    centre = successes + z**2 / 2
    spread = z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    low, high = ((centre + side * spread) / (trials + z**2) for side in (-1, 1))
    return round(abs(low), 6), round(high, 6)


def attempts(solve: Solve, circuits: Iterable[Circuit | Answered]) -> Iterator[Attempt]:
    """Mark a stream of circuits, each against the answers it comes with or the exact ones."""
    unmarked: deque[Answered] = deque()

    def questions() -> Iterator[Circuit]:
        for item in circuits:
            unmarked.append((item, exact_answers(item)) if isinstance(item, Circuit) else item)
            yield unmarked[-1][0]

    for solution in solve(questions()):
        circuit, answers = unmarked.popleft()
        yield Attempt(circuit, solution, [solution.values[n] == answers[n] for n in circuit.names])


def score(marked: Iterable[Attempt]) -> dict[str, Any]:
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
    return {
        "nodes": largest,
        "circuits": count,
        "solved": solved,
        "accuracy": solved / count,
        "interval": wilson_interval(solved, count),
        "node_accuracy": right_nodes / nodes,
        "converged": converged,
        "mean_iterations": round(iterations / count, 2),
        "max_iterations": most_iterations,
    }
