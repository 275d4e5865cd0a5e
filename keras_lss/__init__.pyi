from . import circuits, interpret, layers, losses, parts
from .comparison import compare
from .comparison.report import Comparison
from .comparison.studies import reproduce
from .errors import InputError, RunError
from .model import LatentSolver
from .proof import Proof, prove
from .scoring import Score, score
from .simulation import Simulation, simulate, simulate_many
from .solver import Solver
from .storage import load
from .tasks.base import Solution
from .tasks.datasets import ArrayTask, TextTask
from .tasks.graphs.task import GraphTask
from .training.api import Run, train, training_batches
from .unroll import Unroll

__all__ = [
    "ArrayTask",
    "Comparison",
    "GraphTask",
    "InputError",
    "LatentSolver",
    "Proof",
    "Run",
    "RunError",
    "Score",
    "Simulation",
    "Solution",
    "Solver",
    "TextTask",
    "Unroll",
    "circuits",
    "compare",
    "interpret",
    "layers",
    "load",
    "losses",
    "parts",
    "prove",
    "reproduce",
    "score",
    "simulate",
    "simulate_many",
    "train",
    "training_batches",
]
__version__: str
