"""Run every analysis, and write a folder: report.md, with a figure and its data for each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keras_lss.errors import InputError
from keras_lss.interpret.dynamics import Drift, FirstFill, first_fill, fit_line, state_drift
from keras_lss.interpret.figures import Section, panels
from keras_lss.model import LatentSolver
from keras_lss.rollout import Rollout
from keras_lss.runtime import progress
from keras_lss.runtime.escaping import markdown_text
from keras_lss.runtime.files import new_folder, write_json, write_text

FORMAT = 1
LINEAR = 0.8  # R² above which first fill follows depth.
EXAMPLES = 32
DRIFT_NODES = 32

_DRIFT_ITERATIONS = 100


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
    analyses = resolve_name(task.analyses)(model, seed) if task.analyses else []
    filling = partial(_fill_by_position, model, examples)
    if task.has_depths:
        filling = partial(_fill_by_depth, model, examples, trained_depth)
    analyses += [
        ("first_fill", "When answers fill", filling),
        ("drift", "How far the state drifts", partial(_drift, models, examples, seed)),
    ]
    with new_folder(out) as folder:
        lines = [f"# Inside {markdown_text(name)}"]
        if not task.analyses:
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


def _fill_by_depth(model: LatentSolver, circuits: Sequence[Any], trained_depth: int) -> Section:
    fills = first_fill(model, circuits)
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
    figure, ((axes,),) = panels(1, 1, 4.2)
    grid, cells = np.full(shape, np.nan), Rollout.of(model, examples[:1]).slots[0]
    grid[cells] = fills.iteration[: cells.sum()]
    figure.colorbar(axes.imshow(grid), label="iteration of first fill")
    axes.set_title("The first example", fontsize=10)
    return Section(claims, figure, data)


def _fill_figure(fills: FirstFill, against: str) -> Figure:
    figure, ((axes,),) = panels(1, 1, 5)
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
        label = f"{name} ({model.spec.architecture.state})"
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
    figure, (both,) = panels(1, 2, 4.4)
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


def _plain(data: Any) -> Any:
    """Arrays as lists, with `None` for NaN, which JSON lacks."""
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, np.ndarray):
        lists = (data.astype(float).round(5) if data.dtype.kind == "f" else data).astype(object)
        lists[np.isnan(data)] = None
        return lists.tolist()
    return data
