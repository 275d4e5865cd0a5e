"""From the analyses' arrays to a report's claims and figures. The thresholds are the judgement."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keras_lss.errors import InputError
from keras_lss.interpret.figures import Section, heat_map, panels
from keras_lss.model import LatentSolver
from keras_lss.tasks.circuits.analyses.fourier import GROUPS, Spectrum, fourier_spectrum
from keras_lss.tasks.circuits.analyses.heads import (
    FACTORS,
    VARIED,
    factor_names,
    head_ablation,
    norm_amplification,
    relative_variance,
)
from keras_lss.tasks.circuits.analyses.probes import require_open

MOVES = 0.5  # Relative variance above which a head follows a name,
STAYS = 0.1  # and below which it ignores one.
BREAKS = 0.3  # Accuracy lost, without a head, that confirms its slot.
CARRIES = 1.5  # Amplification; chance is 1.
COMPUTED = 0.1  # Share of the variance at the result's frequencies.

SLOTS = ("first", "second", "third")


def slots_served(variance: np.ndarray, ablation: np.ndarray) -> list[tuple[int, int, bool]]:
    """(head, slot, confirmed), for each head that follows one operand's name and no other."""
    found = []
    for head, by_slot in enumerate(variance[..., 0]):
        runner_up, slot = np.argsort(by_slot)[-2:].tolist()
        if by_slot[slot] > MOVES and by_slot[runner_up] < STAYS:
            found.append((head, slot, bool(ablation[0, slot] - ablation[1 + head, slot] > BREAKS)))
    return found


def factors_carried(gains: np.ndarray, names: Sequence[str] = FACTORS) -> list[tuple[int, str]]:
    return [(head, names[factor]) for head, factor in np.argwhere(gains > CARRIES).tolist()]


def result_stage(spectrum: Spectrum) -> int | None:
    """The first stage that holds the result: 0 is the attention, 1 the first MLP."""
    stages = np.flatnonzero(spectrum.groups[:, GROUPS.index("result")] > COMPUTED)
    return int(stages[0]) if len(stages) else None


def slots(model: LatentSolver, seed: int) -> Section:
    variance, ablation = relative_variance(model, seed), head_ablation(model, seed)
    claims = [
        f"Head {head} follows the {SLOTS[slot]} operand (relative variance "
        f"{variance[head, slot, 0]:.2f}). {'Confirmed' if confirmed else 'Not confirmed'}: without "
        f"it, accuracy on {slot + 1}-operand nodes goes from {ablation[0, slot]:.0%} to "
        f"{ablation[1 + head, slot]:.0%}."
        for head, slot, confirmed in slots_served(variance, ablation)
    ]
    return Section(
        claims or ["Nothing found: no head follows one operand alone."],
        _slots_figure(variance, ablation),
        {"varied": VARIED, "relative_variance": variance, "ablation_accuracy": ablation},
    )


def factors(model: LatentSolver) -> Section:
    gains, names = norm_amplification(model), factor_names(model)
    claims = [
        f"Head {head} amplifies the {factor} factor {gains[head, names.index(factor)]:.2f} times."
        for head, factor in factors_carried(gains, names)
    ]
    figure, ((axes,),) = panels(1, 1, 4.2, heads=len(gains))
    heat_map(axes, "Norm amplification (chance is 1)", gains, _heads(len(gains)), names)
    return Section(
        claims or ["Nothing found: no head amplifies a factor well above chance."],
        figure,
        {"factors": names, "amplification": gains},
    )


def fourier(model: LatentSolver) -> Section:
    require_open(model, "the spectrum")
    spectra, claims, stages = {}, [], stage_names(model)
    for operator in dict.fromkeys(model.task.operators):
        try:
            spectra[str(operator)] = spectrum = fourier_spectrum(model, operator)
        except InputError as error:
            claims.append(f"Skipped {operator}: {error}.")
            continue
        stage, shares = result_stage(spectrum), spectrum.groups[:, GROUPS.index("result")]
        if stage is None:
            claims.append(
                f"Nothing found for {operator}: "
                f"the result holds at most {shares.max():.1%} of the variance."
            )
        else:
            claims.append(
                f"{operator}: the result appears after {stages[stage]}, "
                f"with {shares[stage]:.0%} of the variance, and ends with {shares[-1]:.0%}."
            )
    data = {"group_names": GROUPS, **{name: s._asdict() for name, s in spectra.items()}}
    return Section(claims, _fourier_figure(spectra, stages) if spectra else None, data)


def stage_names(model: LatentSolver) -> list[str]:
    """Of the residual stream, counted from 1."""
    parts = [name.split("_")[1:] for name in model.block.stream_names]
    return [f"{'MLP' if kind == 'mlp' else 'attn'} {int(index) + 1}" for kind, index in parts]


def _heads(count: int) -> list[str]:
    return [f"head {head}" for head in range(count)]


def _slots_figure(variance: np.ndarray, ablation: np.ndarray) -> Figure:
    figure, ((*varied, off),) = panels(1, 3, heads=len(variance))
    heads, slots = _heads(len(variance)), variance.shape[1]
    for index, axes in enumerate(varied):
        title = f"Relative variance: {VARIED[index]} varied"
        heat_map(axes, title, variance[..., index], heads, SLOTS[:slots])
        axes.set_xlabel("operand")
    rows = ["all on", *(f"{head} off" for head in heads)]
    heat_map(off, "Accuracy", ablation, rows, ("one", "two", "three")[:slots])
    off.set_xlabel("operands of the node")
    return figure


def _fourier_figure(spectra: Mapping[str, Spectrum], stages: list[str]) -> Figure:
    figure, all_axes = panels(2, len(spectra), 3.9)
    for (operator, spectrum), shares, lines in zip(spectra.items(), *all_axes, strict=True):
        bottoms = spectrum.groups.cumsum(axis=1) - spectrum.groups
        for index, colour in enumerate(("#8fb8de", "#e69f00", "#1c8442", "#d5d9e0")):
            column, label = spectrum.groups[:, index], GROUPS[index]
            shares.bar(stages, column, bottom=bottoms[:, index], color=colour, label=label)
        shares.set_xticks(range(len(stages)), [stage.replace(" ", "\n") for stage in stages])
        over = "discrete logarithms" if operator == "MUL" else "values"
        shares.set_title(f"a {operator} b {operator} c, over {over}", fontsize=10)

        extent = (0.5, spectrum.result.shape[1] + 0.5, len(stages) - 0.5, -0.5)
        top = max(0.05, spectrum.result.max())
        image = lines.imshow(
            spectrum.result, "Greens", vmin=0, vmax=top, aspect="auto", extent=extent
        )
        lines.set_yticks(range(len(stages)), stages)
        lines.set_xlabel("frequency of the result")
        lines.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.colorbar(image)
    all_axes[0, 0].set_ylabel("share of variance")
    figure.legend(
        *all_axes[0, 0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=2 if len(spectra) == 1 else 4,
    )
    return figure
