"""When does each node first hold a value? A model that works depth by depth draws a line."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from keras_lss.circuits import Circuit, depths
from keras_lss.circuits.spec import default_cap
from keras_lss.core.latent_solver import LatentSolver
from keras_lss.core.rollout import Rollout
from keras_lss.runtime import progress


class FirstFill(NamedTuple):
    depth: np.ndarray  # [nodes of all the circuits]
    iteration: np.ndarray  # The same; NaN for a node that never fills.


class Line(NamedTuple):
    slope: float
    intercept: float
    r_squared: float


def first_fill(model: LatentSolver, circuits: Iterable[Circuit]) -> FirstFill:
    all_depths: list[np.ndarray] = []
    all_fills = []
    for batch in model.equal_batches(circuits):
        rollout = Rollout.of(model, batch)
        fills = np.full(rollout.values.shape, np.nan)
        for iteration, stopped, _ in rollout.steps(default_cap(len(batch[0]))):
            fills[np.isnan(fills) & (rollout.values != model.empty)] = iteration
            if stopped.all() or not np.isnan(fills).any():
                break
        progress.advance(len(batch))
        all_depths += map(depths, batch)
        all_fills += list(fills)
    return FirstFill(np.concatenate(all_depths), np.concatenate(all_fills))


def fit_line(depth: np.ndarray, iteration: np.ndarray) -> Line | None:
    """Least squares over the nodes that filled; `None` if they span fewer than two depths."""
    x, y = depth[~np.isnan(iteration)], iteration[~np.isnan(iteration)]
    if len(np.unique(x)) < 2:
        return None
    slope, intercept = np.polyfit(x, y, 1)
    r_squared = np.corrcoef(x, y)[0, 1] ** 2 if y.var() else 0.0
    return Line(float(slope), float(intercept), float(r_squared))
