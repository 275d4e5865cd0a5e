"""Run every analysis, and write a folder: report.md, with a figure and its data for each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keras_lss.errors import InputError
from keras_lss.interpret import circuits, insides
from keras_lss.interpret.circuits import GROUPS, VARIED, Spectrum
from keras_lss.interpret.dynamics import Drift, FirstFill, first_fill, fit_line, state_drift
from keras_lss.model import LatentSolver
from keras_lss.rollout import Rollout
from keras_lss.runtime import progress
from keras_lss.runtime.files import markdown_text, new_folder, write_json, write_text
from keras_lss.tasks.circuits.task import CircuitTask

FORMAT = 1
EXAMPLES, DRIFT_NODES = 32, 32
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

_DRIFT_ITERATIONS, _SUM_PROBES, _PATCHED_CIRCUITS = 100, 2_048, 4
_PAPER = {  # For the paper's model of two layers: the factor, and its amplification beside others'.
    0: ("name", "16 to 17, against 3 to 5"),
    1: ("value", "16 to 20, against 2.5 to 7"),
}


class Section(NamedTuple):
    claims: list[str]
    figure: Figure | None
    data: dict[str, Any]


Analysis = tuple[str, str, Callable[[], Section]]  # Its files' stem, its title, and itself.


def write_report(
    models: Mapping[str, LatentSolver],
    out: Path,
    examples: Sequence[Any],
    *,
    trained_depth: int,
    seed: int,
) -> str:
    """Analyse the first of `models`; a second is drawn beside it for drift. Returns the text.

    `examples` serve first fill, and for a task on arrays drift too.
    """
    name, model = next(iter(models.items()))
    task = model.task
    analyses = sections(model, seed) if isinstance(task, CircuitTask) else []
    filling = partial(_fill_by_position, model, examples)
    if task.has_depths:
        filling = partial(_fill_by_depth, model, examples, trained_depth)
    analyses += [
        ("first_fill", "When answers fill", filling),
        ("drift", "How far the state drifts", partial(_drift, models, examples, seed)),
    ]
    with new_folder(out) as folder:
        lines = [f"# Inside {markdown_text(name)}"]
        if not isinstance(task, CircuitTask):
            lines += ["", "The analyses of heads and arithmetic need a model of circuits."]
        for analysis in analyses:
            lines += _written(folder, *analysis)
        text = "\n".join(lines) + "\n"
        write_text(folder / "report.md", text)
    return text


def _written(folder: Path, stem: str, title: str, analyse: Callable[[], Section]) -> list[str]:
    """Write a section's figure and data, and give its lines."""
    try:
        with progress.shown(stem, EXAMPLES):
            claims, figure, data = analyse()
    except InputError as error:
        claims, figure, data = [f"Skipped: {markdown_text(str(error))}."], None, {}
    write_json(folder / f"{stem}.json", {"format": FORMAT, **_plain(data)})
    lines = ["", f"## {title}", "", *(f"- {claim}" for claim in claims)]
    if figure:
        figure.savefig(folder / f"{stem}.png")
        lines += ["", f"![{title}]({stem}.png)", "", f"Data: [{stem}.json]({stem}.json)"]
    return lines


def sections(model: LatentSolver, seed: int) -> list[Analysis]:
    analyses: list[Analysis] = [
        ("slots", "Which head serves which operand", partial(_slots, model, seed)),
        ("factors", "What each head carries", partial(_factors, model)),
        ("fourier", "Where the arithmetic happens", partial(_fourier, model)),
    ]
    if not insides.has_factors(model):
        return analyses
    return [
        ("layers", "What each layer brings", partial(_layers, model, seed)),
        *analyses,
        ("sum", "Whether the sum's frequencies decide", partial(_sum, model, seed)),
    ]


def _layers(model: LatentSolver, seed: int) -> Section:
    variance = circuits.relative_variance(model, seed, of="heads")
    gains, factors = circuits.norm_amplification(model), list(insides.factor_tables(model))
    heads, claims, patched = np.array(insides.all_heads(model)), [], {}
    for layer in range(heads[-1, 0] + 1):
        here, carried = heads[:, 0] == layer, set()
        serving: list[int] = []
        for slot, ordinal in enumerate(SLOTS[: variance.shape[1]]):
            chosen = np.flatnonzero(here & (variance[:, slot].max(axis=-1) > FOLLOWS))
            if not len(chosen):
                claims.append(f"Nothing found in layer {layer + 1} for the {ordinal} operand.")
                continue
            shares = circuits.interchange(model, layer, heads[chosen, 1].tolist(), slot, seed)
            patched[f"layer {layer + 1}, {ordinal}"], serving = shares, [*serving, *chosen]
            reading = VARIED[int(variance[chosen, slot, 1].max() > FOLLOWS)]
            confirmed = shares[VARIED.index(reading)] > CONFIRMS
            carried.add(reading if confirmed else None)
            claims.append(
                f"Layer {layer + 1} brings the {ordinal} operand's {reading}, through head "
                f"{' and '.join(map(str, chosen))} (relative variance "
                f"{variance[chosen, slot, VARIED.index(reading)].max():.2f}). "
                f"{'Confirmed' if confirmed else 'Not confirmed'}: when patched, the answer "
                f"follows the source's name in {shares[0]:.0%} of probes, "
                f"and its value in {shares[1]:.0%}."
            )
        if serving and layer in _PAPER:
            factor, figures = _PAPER[layer]
            ours = dict(zip(factors, gains[sorted({*serving})].mean(axis=0), strict=True))
            agrees = carried == {factor} and max(ours, key=ours.__getitem__) == factor
            claims.append(
                f"{'As in' if agrees else 'Unlike'} the paper, whose layer {layer + 1} carries "
                f"{factor}s (amplified {figures}), those heads amplify "
                f"{', '.join(f'{name} {gain:.2f}' for name, gain in ours.items())}. "
                "Our scale is another: a head with no preference scores 1."
            )

    figure, (both,) = _panels(1, 2, heads=len(heads))
    rows = [f"layer {layer + 1}, head {number}" for number, (layer, _) in enumerate(heads)]
    for index, axes in enumerate(both):
        title = f"Output: {VARIED[index]} varied"
        _heat_map(axes, title, variance[..., index], rows, SLOTS[: variance.shape[1]])
    return Section(claims, figure, {"varied": VARIED, "output_variance": variance, **patched})


def _sum(model: LatentSolver, seed: int) -> Section:
    shares = circuits.sum_patching(model, seed, _SUM_PROBES, _PATCHED_CIRCUITS)
    names = _stage_names(model)
    listed = ", ".join(f"{s:.0%} after {name}" for name, s in zip(names, shares, strict=True))
    first = next((name for name, s in zip(names, shares, strict=True) if s > CONFIRMS), None)
    claims = [
        f"With the frequencies (k, k, k) moved on by one, the answer is one higher in {listed}.",
        f"Confirmed: from {first} on, those frequencies decide the answer."
        if first
        else "Not confirmed: at no stage do those frequencies alone decide the answer.",
        "In the paper, the last MLP moves energy from frequencies such as (0, 0, k) to (k, k, k)."
        + (" So it is here." if first == names[-1] else " Ours differs."),
    ]
    return Section(claims, None, {"stages": names, "one_higher": shares})


def slots_served(variance: np.ndarray, ablation: np.ndarray) -> list[tuple[int, int, bool]]:
    """(head, slot, confirmed), for each head that follows one operand's name and no other."""
    found = []
    for head, by_slot in enumerate(variance[..., 0]):
        runner_up, slot = np.argsort(by_slot)[-2:].tolist()
        if by_slot[slot] > MOVES and by_slot[runner_up] < STAYS:
            found.append((head, slot, bool(ablation[0, slot] - ablation[1 + head, slot] > BREAKS)))
    return found


def result_stage(spectrum: Spectrum) -> int | None:
    """The first stage that holds the result: 0 is the attention, 1 the first MLP."""
    stages = np.flatnonzero(spectrum.groups[:, GROUPS.index("result")] > COMPUTED)
    return int(stages[0]) if len(stages) else None


def _slots(model: LatentSolver, seed: int) -> Section:
    variance = circuits.relative_variance(model, seed)
    ablation = circuits.head_ablation(model, seed)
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


def _factors(model: LatentSolver) -> Section:
    gains, names = circuits.norm_amplification(model), list(insides.factor_tables(model))
    claims = [
        f"Head {head} amplifies the {names[factor]} factor {gains[head, factor]:.2f} times."
        for head, factor in np.argwhere(gains > CARRIES)
    ]
    figure, ((axes,),) = _panels(1, 1, 4.2, heads=len(gains))
    _heat_map(axes, "Norm amplification (chance is 1)", gains, _heads(len(gains)), names)
    return Section(
        claims or ["Nothing found: no head amplifies a factor well above chance."],
        figure,
        {"factors": names, "amplification": gains},
    )


def _fourier(model: LatentSolver) -> Section:
    circuits.require_circuits(model, "the spectrum")
    spectra, claims, stages = {}, [], _stage_names(model)
    for operator in dict.fromkeys(model.task.operators):
        try:
            spectra[str(operator)] = spectrum = circuits.fourier_spectrum(model, operator)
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


def _stage_names(model: LatentSolver) -> list[str]:
    """Of the residual stream, counted from 1."""
    parts = [name.split("_")[1:] for name in insides.stream_names(model)]
    return [f"{'MLP' if kind == 'mlp' else 'attn'} {int(index) + 1}" for kind, index in parts]


def _heads(count: int) -> list[str]:
    return [f"head {head}" for head in range(count)]


def _slots_figure(variance: np.ndarray, ablation: np.ndarray) -> Figure:
    figure, ((*varied, off),) = _panels(1, 3, heads=len(variance))
    heads, slots = _heads(len(variance)), variance.shape[1]
    for index, axes in enumerate(varied):
        title = f"Relative variance: {VARIED[index]} varied"
        _heat_map(axes, title, variance[..., index], heads, SLOTS[:slots])
        axes.set_xlabel("operand")
    rows = ["all on", *(f"{head} off" for head in heads)]
    _heat_map(off, "Accuracy", ablation, rows, ("one", "two", "three")[:slots])
    off.set_xlabel("operands of the node")
    return figure


def _fourier_figure(spectra: Mapping[str, Spectrum], stages: list[str]) -> Figure:
    figure, all_axes = _panels(2, len(spectra), 3.9)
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


def _fill_by_depth(model: LatentSolver, examples: Sequence[Any], trained_depth: int) -> Section:
    fills = first_fill(model, examples)
    data: dict[str, Any] = {"trained_depth": trained_depth, **fills._asdict()}
    claims, trained = [], fills.depth <= trained_depth
    for where, chosen in (("inside", trained), ("beyond", ~trained)):
        depth, iteration = fills.depth[chosen], fills.iteration[chosen]
        line = fit_line(depth, iteration)
        data[where] = line and line._asdict()
        claims.append(
            f"Depths {depth.min()} to {depth.max()}, {where} the training range: first fill = "
            f"{line.slope:.2f} × depth {line.intercept:+.2f}, R² = {line.r_squared:.3f}; "
            f"{np.isnan(iteration).sum()} of {len(depth)} nodes never fill."
            if line and line.slope > 0 and line.r_squared > LINEAR
            else f"Nothing found {where} the training range: first fill does not follow depth."
        )
    figure = _fill_figure(fills, "depth")
    figure.axes[0].axvspan(
        -0.5, trained_depth + 0.5, color="#e8ebf0", label="training range", zorder=0
    )
    figure.axes[0].legend(loc="lower right")
    return Section(claims, figure, data)


def _fill_by_position(model: LatentSolver, examples: Sequence[Any]) -> Section:
    fills = first_fill(model, examples)
    data, never = {"position": fills.depth, "iteration": fills.iteration}, np.isnan(fills.iteration)
    if never.all():
        return Section(["Nothing found: no position ever fills."], None, data)
    claims = [
        f"Positions first fill at iterations {np.nanmin(fills.iteration):.0f} to "
        f"{np.nanmax(fills.iteration):.0f}; {never.sum():,} of {never.size:,} never fill."
    ]
    if len(shape := model.task.shape_of(examples[0])) == 1:
        if (line := fit_line(*fills)) and line.r_squared > LINEAR:
            claims.append(
                f"First fill = {line.slope:.2f} × position {line.intercept:+.2f}, "
                f"R² = {line.r_squared:.3f}."
            )
        return Section(claims, _fill_figure(fills, "position"), data)
    figure, ((axes,),) = _panels(1, 1, 4.2)
    grid, cells = np.full(shape, np.nan), Rollout.of(model, examples[:1]).slots[0]
    grid[cells] = fills.iteration[: cells.sum()]
    figure.colorbar(axes.imshow(grid), label="iteration of first fill")
    axes.set_title("The first example", fontsize=10)
    return Section(claims, figure, data)


def _fill_figure(fills: FirstFill, against: str) -> Figure:
    figure, ((axes,),) = _panels(1, 1, 5)
    filled = np.transpose(fills)[~np.isnan(fills.iteration)]
    points, counts = np.unique(filled, axis=0, return_counts=True)
    axes.scatter(*points.T, s=6 + 3 * np.sqrt(counts), label="nodes (larger: more)")
    axes.set(xlabel=against, ylabel="iteration of first fill")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _drift(models: Mapping[str, LatentSolver], examples: Sequence[Any], seed: int) -> Section:
    drifts, claims = {}, []
    for name, model in models.items():
        kind = "examples"
        if model.task.has_depths:  # Each draws its own, as their operators may differ.
            nodes = min(DRIFT_NODES, model.spec.architecture.name_capacity)
            examples = list(model.task.generate(nodes, EXAMPLES, seed=seed))
            kind = f"{model.task.noun}s of {nodes} nodes"
        label = f"{name} ({model.spec.architecture.anchor})"
        drifts[label] = distance, right = state_drift(model, examples, _DRIFT_ITERATIONS)
        claims.append(
            f"{markdown_text(label)} solves {len(right)} of {len(examples)} {kind}. "
            f"{_DRIFT_ITERATIONS} iterations on, the state has moved by "
            f"{distance[:, -1].mean():.3f} of its norm, "
            f"and {(right[:, -1] == 1).sum()} are still solved."
            if len(right)
            else f"Nothing found for {markdown_text(label)}: it solves none of {len(examples)}."
        )
    means = {
        label: {"circuits": len(drift.right)}
        | {key: tracks.mean(axis=0) for key, tracks in drift._asdict().items() if len(tracks)}
        for label, drift in drifts.items()
    }
    return Section(claims, _drift_figure(drifts), means)


def _drift_figure(drifts: Mapping[str, Drift]) -> Figure:
    figure, (both,) = _panels(1, 2, 4.4)
    titles = ("relative distance of the state", "share of nodes right")
    for index, (axes, title) in enumerate(zip(both, titles, strict=True)):
        for (label, tracks), style in zip(drifts.items(), ("-", "--"), strict=False):
            if len(tracks[index]):
                axes.plot(tracks[index].mean(axis=0), style, label=label)
        axes.set(xlabel="iterations past the stop", ylabel=title)
    both[1].set_ylim(-0.03, 1.03)
    if both[0].lines:
        both[0].legend()
    return figure


def _panels(
    rows: int, columns: int, width: float = 3.4, heads: int = 0
) -> tuple[Figure, np.ndarray]:
    figure = Figure(
        (width * columns, max(2.9 * rows, 1 + heads / 4)), dpi=110, layout="constrained"
    )
    return figure, figure.subplots(rows, columns, squeeze=False)


def _heat_map(
    axes: Axes, title: str, data: np.ndarray, rows: Sequence[str], columns: Sequence[str]
) -> None:
    top = max(1.0, data.max())
    axes.imshow(data, cmap="Blues", vmin=0, vmax=top, aspect="auto")
    for (row, column), value in np.ndenumerate(data):
        colour = "white" if value > 0.6 * top else "black"
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
    axes.set_title(title, fontsize=10)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)


def _plain(data: Any) -> Any:
    """Arrays as lists, with `None` for NaN, which JSON lacks."""
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, np.ndarray):
        lists = (data.astype(float).round(5) if data.dtype.kind == "f" else data).astype(object)
        lists[np.isnan(data)] = None
        return lists.tolist()
    return data
