"""From the analyses' arrays to claims. The thresholds here are all the judgement there is."""

import numpy as np

from keras_lss.interpret.circuits.fourier import GROUPS, Spectrum
from keras_lss.interpret.circuits.heads import FACTORS
from keras_lss.interpret.filling import Line

MOVES = 0.5  # Relative variance above which a head follows a name,
STAYS = 0.1  # and below which it ignores one.
BREAKS = 0.3  # Accuracy lost, without a head, that confirms its slot.
CARRIES = 1.5  # Amplification; chance is 1.
COMPUTED = 0.1  # Share of the variance at the result's frequencies.
LINEAR = 0.8  # R² of first fill against depth.


def slots_served(variance: np.ndarray, ablation: np.ndarray) -> list[tuple[int, int, bool]]:
    """(head, slot, confirmed), for each head that follows one operand's name and no other."""
    found = []
    for head, by_slot in enumerate(variance[..., 0]):
        runner_up, slot = np.argsort(by_slot)[-2:].tolist()
        if by_slot[slot] > MOVES and by_slot[runner_up] < STAYS:
            found.append((head, slot, bool(ablation[0, slot] - ablation[1 + head, slot] > BREAKS)))
    return found


def factors_carried(amplification: np.ndarray) -> list[tuple[int, str]]:
    return [
        (head, FACTORS[factor]) for head, factor in np.argwhere(amplification > CARRIES).tolist()
    ]


def result_stage(spectrum: Spectrum) -> int | None:
    """The first stage that holds the result: 0 is the attention, 1 the first MLP."""
    stages = np.flatnonzero(spectrum.groups[:, GROUPS.index("result")] > COMPUTED)
    return int(stages[0]) if len(stages) else None


def follows_depth(line: Line | None) -> bool:
    return line is not None and line.slope > 0 and line.r_squared > LINEAR
