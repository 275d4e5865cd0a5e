"""Run every analysis, and write a folder: report.md, with a figure and its data for each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from textwrap import fill
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from keras_lss.errors import InputError
from keras_lss.interpret import circuits
from keras_lss.interpret.circuits import GROUPS, VARIED
from keras_lss.interpret.dynamics import first_fill, fit_line, state_drift
from keras_lss.model import LatentSolver
from keras_lss.runtime import progress
from keras_lss.runtime.files import markdown_text, new_folder, write_json, write_text
from keras_lss.tasks.circuits.task import CircuitTask

FORMAT = 1
EXAMPLES, DRIFT_NODES, DRIFT_ITERATIONS = 32, 32, 100
SLOTS = ("first", "second", "third")

# A claim is made only past these thresholds.
MOVES = 0.5  # Relative variance above which a head follows a name,
STAYS = 0.1  # and below which it ignores one.
BREAKS = 0.3  # Accuracy lost, without a head, that confirms its slot.
CARRIES = 1.5  # Amplification; chance is 1.
COMPUTED = 0.1  # Share of the variance at the result's frequencies.
FOLLOWS = 0.2  # Relative variance above which a head's output follows an operand.
CONFIRMS = 0.8  # The share of patched probes that must give the predicted answer.
LINEAR = 0.8  # R² above which first fill follows depth.

_LINE = "{:.2f} × {x} {:+.2f}, R² = {:.3f}"

HeatMap = tuple[str, np.ndarray, Sequence[str], Sequence[str]]  # Title, data, rows and columns.


class Section(NamedTuple):
    claims: list[str]
    figure: Figure | None
    data: Mapping[str, object]


def write_report(
    models: Mapping[str, LatentSolver], out: Path, examples: Sequence[object], depth: int, seed: int
) -> str:
    """Analyse the first of `models`; a second is drawn beside it for drift. Returns the text.

    `examples` serve first fill, and for a task on arrays drift too. `depth` is that of training.
    """
    name, model = next(iter(models.items()))
    lines = [f"# Inside {markdown_text(name)}"]
    with new_folder(out) as folder:

        def add(stem: str, title: str, analyse: Callable[[], Section]) -> None:
            try:
                with progress.shown(stem, EXAMPLES):
                    claims, figure, data = analyse()
            except InputError as error:
                claims, figure, data = [f"Skipped: {markdown_text(str(error))}."], None, {}
            write_json(folder / f"{stem}.json", _plain({"format": FORMAT, **data}))
            lines.extend(["", f"## {title}", "", *(f"- {claim}" for claim in claims)])
            if figure:
                figure.savefig(folder / f"{stem}.png", dpi=110)
                lines.append(f"\n![{title}]({stem}.png)\n\nData: [{stem}.json]({stem}.json)")

        if model.factors:
            add("layers", "What each layer brings", partial(layers, model, seed))
        if isinstance(model.task, CircuitTask):
            add("slots", "Which head serves which operand", partial(slots, model, seed))
            add("factors", "What each head carries", partial(factors, model))
            add("fourier", "Where the arithmetic happens", partial(fourier, model))
        else:
            lines += ["", "The analyses of heads and arithmetic need a model of circuits."]
        if model.factors:
            add("sum", "Whether the sum's frequencies decide", partial(sums, model, seed))
        add("first_fill", "When answers fill", partial(fills, model, examples, depth))
        add("drift", "How far the state drifts", partial(drift, models, examples, seed))
        write_text(folder / "report.md", text := "\n".join(lines) + "\n")
    return text


def layers(model: LatentSolver, seed: int) -> Section:
    variance = circuits.relative_variance(model, seed, of="heads")
    gains, names = circuits.norm_amplification(model), circuits.factor_tables(model)
    (layer_of, place), claims, patched = np.transpose(circuits.all_heads(model)), [], {}
    for layer in np.unique(layer_of):
        serves = (layer_of == layer)[:, None] & (variance.max(axis=-1) > FOLLOWS)  # [heads, slots]
        for slot, ordinal in enumerate(SLOTS[: variance.shape[1]]):
            if not len(chosen := np.flatnonzero(serves[:, slot])):
                claims.append(f"Nothing found in layer {layer + 1} for the {ordinal} operand.")
                continue
            shares = circuits.interchange(model, layer, place[chosen], slot, seed)
            patched[f"layer {layer + 1}, {ordinal}"] = shares
            best = variance[chosen, slot].max(axis=0)
            varied = int(best[1] > FOLLOWS)
            claims.append(
                f"Layer {layer + 1} brings the {ordinal} operand's {VARIED[varied]}, through head "
                f"{' and '.join(map(str, chosen))} (relative variance {best[varied]:.2f}). "
                f"{_verdict(shares[varied] > CONFIRMS)}: when patched, the answer follows the "
                f"source's name in {shares[0]:.0%} of probes, and its value in {shares[1]:.0%}."
            )
        if serves.any():
            listed = ", ".join(map("{} {:.2f}".format, names, gains[serves.any(1)].mean(axis=0)))
            claims.append(f"Those heads of layer {layer + 1} amplify {listed}; chance is 1.")
    rows = [f"layer {layer + 1}, head {head}" for head, layer in enumerate(layer_of)]
    figure = _heat_maps(_by_operand("Output", variance, rows))
    return Section(claims, figure, {"varied": VARIED, "output_variance": variance, **patched})


def sums(model: LatentSolver, seed: int) -> Section:
    shares, stages = circuits.sum_patching(model, seed), _stages(model)
    listed = ", ".join(map("{:.0%} after {}".format, shares, stages))
    claims = [
        f"With the frequencies (k, k, k) moved on by one, the answer is one higher in {listed}.",
        f"Confirmed: from {stages[decides.argmax()]} on, those frequencies decide the answer."
        if (decides := shares > CONFIRMS).any()
        else "Not confirmed: at no stage do those frequencies alone decide the answer.",
    ]
    return Section(claims, None, {"stages": stages, "one_higher": shares})


def slots(model: LatentSolver, seed: int) -> Section:
    variance = circuits.relative_variance(model, seed)
    ablation, claims = circuits.head_ablation(model, seed), []
    for head, by_slot in enumerate(variance[..., 0]):
        runner_up, slot = np.argsort(by_slot)[-2:]
        whole, without = ablation[[0, 1 + head], slot]
        if by_slot[slot] > MOVES and by_slot[runner_up] < STAYS:
            claims.append(
                f"Head {head} follows the {SLOTS[slot]} operand (relative variance "
                f"{by_slot[slot]:.2f}). {_verdict(whole - without > BREAKS)}: without it, "
                f"accuracy on {slot + 1}-operand nodes goes from {whole:.0%} to {without:.0%}."
            )
    heads, counts = [f"head {head}" for head in range(len(variance))], ("one", "two", "three")
    off = ("Accuracy, by operands", ablation, ["all on", *(f"{h} off" for h in heads)], counts)
    return Section(
        claims or ["Nothing found: no head follows one operand alone."],
        _heat_maps([*_by_operand("Relative variance", variance, heads), off]),
        {"varied": VARIED, "relative_variance": variance, "ablation_accuracy": ablation},
    )


def factors(model: LatentSolver) -> Section:
    gains, names = circuits.norm_amplification(model), list(circuits.factor_tables(model))
    claims = [
        f"Head {head} amplifies the {names[factor]} factor {gains[head, factor]:.2f} times."
        for head, factor in np.argwhere(gains > CARRIES)
    ]
    heads = [f"head {head}" for head in range(len(gains))]
    return Section(
        claims or ["Nothing found: no head amplifies a factor well above chance."],
        _heat_maps([("Norm amplification (chance is 1)", gains, heads, names)]),
        {"factors": names, "amplification": gains},
    )


def fourier(model: LatentSolver) -> Section:
    circuits.require_circuits(model, "the spectrum")
    claims, spectra, groups, waves, stages = [], {}, [], [], _stages(model)
    for op in dict.fromkeys(map(str, model.task.operators)):
        try:
            spectrum = circuits.fourier_spectrum(model, op)
        except InputError as error:
            claims.append(f"Skipped {op}: {error}.")
            continue
        shares, spectra[op] = spectrum.groups[:, GROUPS.index("result")], spectrum._asdict()
        stage = np.argmax(shares > COMPUTED)
        claims.append(
            f"{op}: the result appears after {stages[stage]}, "
            f"with {shares[stage]:.0%} of the variance, and ends with {shares[-1]:.0%}."
            if shares[stage] > COMPUTED
            else f"Nothing found for {op}: the result holds at most {shares.max():.1%} of the "
            "variance."
        )
        frequencies = [str(k + 1) for k in range(spectrum.result.shape[1])]
        groups.append((f"a {op} b {op} c: share of variance", spectrum.groups, stages, GROUPS))
        waves.append(("The result's share, by frequency", spectrum.result, stages, frequencies))
    figure = _heat_maps(groups, waves) if spectra else None
    return Section(claims, figure, {"group_names": GROUPS, **spectra})


def fills(model: LatentSolver, examples: Sequence[object], trained_depth: int) -> Section:
    """Against depth, inside the training range and beyond it; or else against position."""
    place, iteration = first_fill(model, examples)
    against, never = "depth" if model.task.has_depths else "position", np.isnan(iteration)
    points, counts = np.unique(np.c_[place, iteration][~never], axis=0, return_counts=True)
    figure = Figure((5, 2.9), layout="constrained")
    axes = figure.add_subplot(xlabel=against, ylabel="iteration of first fill")
    axes.scatter(points[:, 0], points[:, 1], 6 + 3 * np.sqrt(counts), label="nodes (larger: more)")
    axes.locator_params(integer=True)
    data: dict[str, object] = {against: place, "iteration": iteration}
    if not model.task.has_depths:
        if never.all():
            return Section(["Nothing found: no position ever fills."], None, data)
        span = f"iterations {np.nanmin(iteration):.0f} to {np.nanmax(iteration):.0f}"
        claims = [f"Positions first fill at {span}; {never.sum():,} of {never.size:,} never fill."]
        if (line := fit_line(place, iteration)) and line.r_squared > LINEAR:
            claims.append(f"First fill = {_LINE.format(*line, x=against)}.")
        return Section(claims, figure, data)

    claims, data["trained_depth"] = [], trained_depth
    for where, chosen in (("inside", place <= trained_depth), ("beyond", place > trained_depth)):
        line = fit_line(depth := place[chosen], iteration[chosen])
        data[where] = line and line._asdict()
        claims.append(
            f"Depths {depth.min()} to {depth.max()}, {where} the training range: first fill = "
            f"{_LINE.format(*line, x=against)}; "
            f"{never[chosen].sum()} of {len(depth)} nodes never fill."
            if line and line.slope > 0 and line.r_squared > LINEAR
            else f"Nothing found {where} the training range: first fill does not follow depth."
        )
    axes.axvspan(-0.5, trained_depth + 0.5, color="#e8ebf0", label="training range", zorder=0)
    axes.legend(loc="lower right")
    return Section(claims, figure, data)


def drift(models: Mapping[str, LatentSolver], examples: Sequence[object], seed: int) -> Section:
    claims, data, figure = [], {}, Figure((8.8, 2.9), layout="constrained")
    moved, kept = figure.subplots(1, 2, subplot_kw={"xlabel": "iterations past the stop"})
    moved.set(ylabel="relative distance of the state")
    kept.set(ylabel="share of nodes right", ylim=(-0.03, 1.03))
    for (name, model), style in zip(models.items(), ("-", "--"), strict=False):
        kind = "examples"
        if model.task.has_depths:  # Each draws its own, as their operators may differ.
            nodes = min(DRIFT_NODES, model.spec.architecture.name_capacity)
            examples = list(model.task.generate(nodes, EXAMPLES, seed=seed))
            kind = f"{model.task.noun}s of {nodes} nodes"
        distance, right = state_drift(model, examples, DRIFT_ITERATIONS)
        text = markdown_text(label := f"{name} ({model.spec.architecture.anchor})")
        data[label] = means = {"circuits": np.array(len(right))}
        if not len(right):
            claims.append(f"Nothing found for {text}: it solves none of {len(examples)}.")
            continue
        claims.append(
            f"{text} solves {len(right)} of {len(examples)} {kind}. {DRIFT_ITERATIONS} iterations "
            f"on, the state has moved by {distance[:, -1].mean():.3f} of its norm, "
            f"and {(right[:, -1] == 1).sum()} are still solved."
        )
        means |= {"distance": distance.mean(axis=0), "right": right.mean(axis=0)}
        moved.plot(means["distance"], style, label=label)
        kept.plot(means["right"], style)
        moved.legend()
    return Section(claims, figure, data)


def _verdict(confirmed: object) -> str:
    return "Confirmed" if confirmed else "Not confirmed"


def _stages(model: LatentSolver) -> list[str]:
    """The names of the residual stream's stages, counted from 1."""
    parts = [name.split("_")[1:] for name in circuits.stream_names(model)]
    return [f"{'MLP' if kind == 'mlp' else 'attn'} {int(index) + 1}" for kind, index in parts]


def _by_operand(title: str, variance: np.ndarray, heads: list[str]) -> list[HeatMap]:
    return [(f"{title}: {v} varied", variance[..., n], heads, SLOTS) for n, v in enumerate(VARIED)]


def _heat_maps(*grid: Sequence[HeatMap]) -> Figure:
    """A row of panels for each argument. A narrow map shows its numbers, and a wide one a scale."""
    height = max(2.9, 1 + len(grid[0][0][1]) / 4)
    figure = Figure((4 * len(grid[0]), height * len(grid)), layout="constrained")
    panels = figure.subplots(len(grid), len(grid[0]), squeeze=False)
    for axes, (title, data, rows, columns) in zip(panels.flat, chain(*grid), strict=True):
        is_narrow = (width := data.shape[1]) <= len(GROUPS)
        top = max(1 if is_narrow else 0.05, data.max())
        image = axes.imshow(data, cmap="Blues", vmin=0, vmax=top, aspect="auto")
        axes.set_title(title, fontsize=10)
        axes.set_xticks(range(width), [fill(text, 9) for text in columns[:width]], fontsize=9)
        axes.set_yticks(range(len(rows)), rows)
        if not is_narrow:
            figure.colorbar(image)
            continue
        for (row, column), value in np.ndenumerate(data):
            colour = "white" if value > 0.6 * top else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
    return figure


def _plain(data: object) -> object:
    """Arrays as lists, with `None` for NaN, which JSON lacks."""
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, np.ndarray):
        rounded = data.astype(float).round(5) if data.dtype.kind == "f" else data
        return np.where(np.isnan(data), np.array(None), rounded).tolist()
    return data
