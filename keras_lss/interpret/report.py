"""Run every analysis, and write a folder: report.md, with a figure and its data for each."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from keras_lss.core.latent_solver import LatentSolver
from keras_lss.errors import InputError
from keras_lss.interpret import figures, findings
from keras_lss.interpret.circuits.fourier import GROUPS, fourier_spectrum
from keras_lss.interpret.circuits.heads import (
    FACTORS,
    VARIED,
    head_ablation,
    norm_amplification,
    relative_variance,
)
from keras_lss.interpret.drift import state_drift
from keras_lss.interpret.filling import first_fill, fit_line
from keras_lss.runtime import progress
from keras_lss.runtime.escaping import markdown_text
from keras_lss.runtime.files import new_folder, write_json, write_text

FORMAT = 1

_CIRCUITS = 32
_DRIFT_NODES = 32
_DRIFT_ITERATIONS = 100


class Section(NamedTuple):
    claims: list[str]
    figure: Figure | None
    data: dict[str, Any]


def write_report(
    models: Mapping[str, LatentSolver], out: Path, *, nodes: int, trained_depth: int, seed: int
) -> str:
    """Analyse the first of `models`; a second is drawn beside it for drift. Returns the text."""
    name, model = next(iter(models.items()))
    analyses: list[tuple[str, str, Callable[[], Section]]] = [
        ("slots", "Which head serves which operand", lambda: _slots(model, seed)),
        ("factors", "What each head carries", lambda: _factors(model)),
        ("fourier", "Where the arithmetic happens", lambda: _fourier(model)),
        ("first_fill", "When nodes fill", lambda: _first_fill(model, nodes, trained_depth, seed)),
        ("drift", "How far the state drifts", lambda: _drift(models, seed)),
    ]
    with new_folder(out) as folder:
        lines = [f"# Inside {markdown_text(name)}"]
        for stem, title, analyse in analyses:
            try:
                with progress.shown(stem, _CIRCUITS):
                    section = analyse()
            except InputError as error:
                section = Section([f"Skipped: {error}."], None, {})
            lines += ["", f"## {title}", "", *(f"- {claim}" for claim in section.claims)]
            write_json(folder / f"{stem}.json", {"format": FORMAT, **_plain(section.data)})
            if section.figure:
                section.figure.savefig(folder / f"{stem}.png")
                lines += [
                    "",
                    f"![{title}]({stem}.png)",
                    "",
                    f"Data: [{stem}.json]({stem}.json)",
                ]
        text = "\n".join(lines) + "\n"
        write_text(folder / "report.md", text)
    return text


def _slots(model: LatentSolver, seed: int) -> Section:
    variance, ablation = relative_variance(model, seed), head_ablation(model, seed)
    claims = [
        f"Head {head} follows the {figures.SLOTS[slot]} operand (relative variance "
        f"{variance[head, slot, 0]:.2f}). {'Confirmed' if confirmed else 'Not confirmed'}: without "
        f"it, accuracy on {slot + 1}-operand nodes goes from {ablation[0, slot]:.0%} to "
        f"{ablation[1 + head, slot]:.0%}."
        for head, slot, confirmed in findings.slots_served(variance, ablation)
    ]
    return Section(
        claims or ["Nothing found: no head follows one operand alone."],
        figures.slots(variance, ablation),
        {"varied": VARIED, "relative_variance": variance, "ablation_accuracy": ablation},
    )


def _factors(model: LatentSolver) -> Section:
    gains = norm_amplification(model)
    claims = [
        f"Head {head} amplifies the {factor} factor {gains[head, FACTORS.index(factor)]:.2f} times."
        for head, factor in findings.factors_carried(gains)
    ]
    return Section(
        claims or ["Nothing found: no head amplifies a factor well above chance."],
        figures.factors(gains),
        {"factors": FACTORS, "amplification": gains},
    )


def _fourier(model: LatentSolver) -> Section:
    spectra, claims = {}, []
    for operator in dict.fromkeys(model.spec.operators):
        try:
            spectra[str(operator)] = spectrum = fourier_spectrum(model, operator)
        except InputError as error:
            claims.append(f"Skipped {operator}: {error}.")
            continue
        stage, shares = findings.result_stage(spectrum), spectrum.groups[:, GROUPS.index("result")]
        if stage is None:
            claims.append(
                f"Nothing found for {operator}: "
                f"the result holds at most {shares.max():.1%} of the variance."
            )
        else:
            claims.append(
                f"{operator}: the result appears after "
                f"{f'MLP {stage}' if stage else 'the attention'}, "
                f"with {shares[stage]:.0%} of the variance, and ends with {shares[-1]:.0%}."
            )
    data = {"group_names": GROUPS, **{name: s._asdict() for name, s in spectra.items()}}
    return Section(claims, figures.fourier(spectra) if spectra else None, data)


def _first_fill(model: LatentSolver, nodes: int, trained_depth: int, seed: int) -> Section:
    nodes = min(nodes, model.spec.name_capacity)
    fills = first_fill(model, model.task.generate(nodes, _CIRCUITS, seed=seed))
    data: dict[str, Any] = {"trained_depth": trained_depth, **fills._asdict()}
    claims = []
    for where, chosen in (
        ("inside", fills.depth <= trained_depth),
        ("beyond", fills.depth > trained_depth),
    ):
        depth, iteration = fills.depth[chosen], fills.iteration[chosen]
        line = fit_line(depth, iteration)
        data[where] = line and line._asdict()
        if line and findings.follows_depth(line):
            claims.append(
                f"Depths {depth.min()} to {depth.max()}, {where} the training range: first fill = "
                f"{line.slope:.2f} × depth {line.intercept:+.2f}, R² = {line.r_squared:.3f}; "
                f"{np.isnan(iteration).sum()} of {len(depth)} nodes never fill."
            )
        else:
            claims.append(
                f"Nothing found {where} the training range: first fill does not follow depth."
            )
    return Section(claims, figures.first_fill(fills, trained_depth), data)


def _drift(models: Mapping[str, LatentSolver], seed: int) -> Section:
    drifts, claims = {}, []
    for name, model in models.items():
        nodes = min(_DRIFT_NODES, model.spec.name_capacity)
        circuits = model.task.generate(nodes, _CIRCUITS, seed=seed)
        label = f"{name} ({model.spec.state})"
        drifts[label] = distance, right = state_drift(model, circuits, _DRIFT_ITERATIONS)
        claims.append(
            f"{markdown_text(label)} solves {len(right)} of {_CIRCUITS} circuits "
            f"of {nodes} nodes. "
            f"{_DRIFT_ITERATIONS} iterations on, the state has moved by "
            f"{distance[:, -1].mean():.3f} of its norm, "
            f"and {(right[:, -1] == 1).sum()} are still solved."
            if len(right)
            else f"Nothing found for {markdown_text(label)}: it solves none of {_CIRCUITS}."
        )
    means = {
        label: {"circuits": len(drift.right)}
        | {key: tracks.mean(axis=0) for key, tracks in drift._asdict().items() if len(tracks)}
        for label, drift in drifts.items()
    }
    return Section(claims, figures.drift(drifts), means)


def _plain(data: Any) -> Any:
    """Arrays as lists, with `None` for NaN, which JSON lacks."""
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, np.ndarray):
        lists = (data.astype(float).round(5) if data.dtype.kind == "f" else data).astype(object)
        lists[np.isnan(data)] = None
        return lists.tolist()
    return data
