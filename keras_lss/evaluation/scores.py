"""How many circuits a model solves."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.exact import evaluate

if TYPE_CHECKING:
    from keras_lss.models.latent_solver import LatentSolver

Answered = tuple[Circuit, Mapping[str, int]]


def exact_answers(circuit: Circuit) -> dict[str, int]:
    return dict(zip(circuit.names, evaluate(circuit).tolist(), strict=False))


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval, which stays honest at 0% and 100%."""
    z = NormalDist().inv_cdf(0.975)
    centre = successes + z**2 / 2
    spread = z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    low, high = ((centre + side * spread) / (trials + z**2) for side in (-1, 1))
    return round(abs(low), 6), round(high, 6)


def score(
    model: "LatentSolver",
    circuits: Iterable[Circuit | Answered],
    max_iterations: int | None = None,
) -> dict[str, Any]:
    """Score a stream of circuits, each against the answers it comes with or the exact ones.

    A circuit is solved if the model stopped by itself with every named node right.
    """
    unscored: deque[Mapping[str, int]] = deque()

    def questions() -> Iterator[Circuit]:
        for item in circuits:
            circuit, answers = (item, exact_answers(item)) if isinstance(item, Circuit) else item
            unscored.append(answers)
            yield circuit

    count = solved = converged = nodes = right_nodes = iterations = most_iterations = largest = 0
    for solution in model.solve_many(questions(), max_iterations):
        answers = unscored.popleft()
        right = sum(solution.values[name] == value for name, value in answers.items())
        count += 1
        solved += solution.converged and right == len(answers)
        converged += solution.converged
        nodes += len(answers)
        right_nodes += right
        iterations += solution.iterations
        most_iterations = max(most_iterations, solution.iterations)
        largest = max(largest, len(answers))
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
