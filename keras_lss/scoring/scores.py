"""How many examples a model solves."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import tee
from statistics import NormalDist
from typing import Any

from keras_lss.errors import InputError
from keras_lss.tasks.base import Attempt, BaseTask, Solution

Solve = Callable[[Iterable[Any]], Iterator[Solution]]


@dataclass(frozen=True)
class Score:
    """The keys of `eval --json`. Those from `shape` on say which circuits were scored, and how.

    For a task on arrays, `nodes` is the size (a length, or a grid's longer side), and `circuits`
    counts examples.
    """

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
    """The 95% Wilson score interval. SciPy has it, but `scipy.stats` takes a second to import."""
    z = NormalDist().inv_cdf(0.975)
    centre = successes + z**2 / 2
    spread = z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    low, high = ((centre + side * spread) / (trials + z**2) for side in (-1, 1))
    return round(abs(low), 6), round(high, 6)


def attempts(solve: Solve, examples: Iterable[Any], task: BaseTask) -> Iterator[Attempt]:
    """Solve a stream of examples, and mark each."""
    asked, marked = tee(examples)
    return (task.mark(next(marked), solution) for solution in solve(asked))


def summarise(marked: Iterable[Attempt], **labels: Any) -> Score:
    count = solved = converged = nodes = right_nodes = iterations = most_iterations = largest = 0
    for attempt in marked:
        count += 1
        solved += bool(attempt.solved)
        converged += bool(attempt.solution.converged)
        nodes += len(attempt.right)
        right_nodes += int(attempt.right.sum())
        iterations += attempt.solution.iterations
        most_iterations = max(most_iterations, attempt.solution.iterations)
        largest = max(largest, attempt.size)
    if not count:
        raise InputError("there is no circuit to score")
    return Score(
        nodes=largest,
        circuits=count,
        solved=solved,
        accuracy=solved / count,
        interval=wilson_interval(solved, count),
        node_accuracy=right_nodes / max(nodes, 1),
        converged=converged,
        mean_iterations=round(iterations / count, 2),
        max_iterations=most_iterations,
        **labels,
    )
