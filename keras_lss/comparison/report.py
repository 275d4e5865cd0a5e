"""A comparison's report: its tables, in Markdown, and its figures."""

import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keras_lss.comparison.runs import LEARNED, Result, TestSet
from keras_lss.runtime.files import markdown_text, replacing, spreadsheet_text, write_text
from keras_lss.scoring import COLUMNS, row_writer

REPORTS = ("table.md", "circuits.csv", "figure.csv", "figure.png", "iterations.png")
SHADE = "#eceef2"  # Behind what a model trained on.

_PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))
_FIGURE_COLUMNS = ("source", "method", "seed", "nodes", "file", "circuits", "solved", "all_factors")
_MOST_PANELS = 4

Runs = Sequence[Result]


@dataclass(frozen=True)
class Comparison:
    """What `compare` and `reproduce` give. A notebook shows it as its table.

    Attributes:
        out: The study's folder.
        results: A `Result` for each model, with its `method`, `seed` and `solved(size)`.
        failures: For each run that failed, the reason.
        table: The content of `table.md`.
        figures: Matplotlib figures, by the stem of their file in `out`.
    """

    out: Path
    results: list[Result] = field(repr=False)
    failures: dict[str, str]
    table: str = field(repr=False)
    figures: dict[str, Figure] = field(repr=False)

    @property
    def figure(self) -> Figure:
        """The share solved, against size."""
        return self.figures["figure"]

    def write(self) -> Self:
        has_files = any(isinstance(test, str) for test in sets_of(self.results))
        columns = ["method", "seed", *COLUMNS, *["file"] * has_files]
        with (
            row_writer(self.out / "circuits.csv", columns) as write_example,
            row_writer(self.out / "figure.csv", _FIGURE_COLUMNS) as write_point,
        ):
            for result, test in ((run, test) for run in self.results for test in sets_of([run])):
                place = (
                    {"file": spreadsheet_text(test)} if isinstance(test, str) else {"nodes": test}
                )
                run = {"method": spreadsheet_text(result.method), "seed": result.seed, **place}
                for row in (rows := result.at(test)):
                    write_example(run | row)
                scores = ["solved", *["all_factors"] * result.has_factors]
                point = {by: round(100 * result.solved(test, by=by), 2) for by in scores}
                write_point({"source": "ours", "circuits": len(rows), **run, **point})
            for theirs in _published_for(self.results):
                run = {"source": "authors", "method": theirs.title}
                for nodes, mean in zip(theirs.points, theirs.seeds[0], strict=True):
                    write_point(run | {"nodes": nodes, "all_factors": mean})
        for stem, figure in self.figures.items():
            with replacing(self.out / f"{stem}.png") as scratch:
                figure.savefig(scratch)
        write_text(self.out / "table.md", self.table)
        return self

    def _repr_markdown_(self) -> str:
        return self.table


class Curve(NamedTuple):
    title: str
    colour: str
    points: Sequence[TestSet]
    seeds: Sequence[Sequence[float]]  # Each one's percentage solved, at each point.
    style: str = "-"


def by_method(results: Runs) -> dict[str, Runs]:
    return {r.method: [run for run in results if run.method == r.method] for r in results}


def sets_of(results: Runs) -> list[TestSet]:
    """The sizes that were scored, in order, and then the files."""
    scored = dict.fromkeys(test for run in results for test, rows in run.sets.items() if rows)
    return sorted(scored, key=lambda test: test if isinstance(test, int) else np.inf)


def _paper_method(name: str) -> Curve | None:
    """The authors' curve for a recipe's name, such as `ds`, `ladder-ds` or `tokens-ds`."""
    name = {"paper-ds_ec": "ds_own"}.get(name, name)  # That recipe has the paper's name for it.
    found = _PUBLISHED["methods"].get(re.sub("^(ladder|tokens|paper)-", "", name))
    return found and Curve(found["title"], found["colour"], _PUBLISHED["sizes"], [found["means"]])


def _published_for(results: Runs) -> list[Curve]:
    """The authors' curves, for recipes that have their methods' names and modulus."""
    found = (_paper_method(r.method) for r in results if r.entry.spec.task_table.is_the_papers)
    return [*{curve.title: curve for curve in found if curve and curve.seeds[0]}.values()]


# The tables.


def table(
    caption: str,
    results: Runs,
    columns: Mapping[str, Callable[[Runs], str]],
    footer: Iterable[list[str]] = (),
) -> str:
    """A row for each method. `columns` maps a heading to what makes a cell of a method's runs."""
    rows = [
        [_text(method) + " †" * any(run.undertrained for run in runs)]
        + [cell(runs) for cell in columns.values()]
        for method, runs in by_method(results).items()
    ]
    first, *others = (f"| {' | '.join(row)} |" for row in (["Method", *columns], *rows, *footer))
    return "\n".join([caption, "", first, "|---" * (len(columns) + 1) + "|", *others, ""])


def spread(shares: Iterable[float]) -> str:
    """The mean, and then each seed, in per cent. Only a clean sweep reads 100."""
    if not (shares := list(shares)):
        return "–"
    mean, *each = (
        "100" if s == 1 else f"{min(100 * s, 99.9):.1f}" for s in (fmean(shares), *shares)
    )
    return f"{mean} ({', '.join(each)})" if each[1:] else mean


def solved_table(
    caption: str, results: Runs, axis: str = "N =", **further: Callable[[Runs], str]
) -> str:
    """A column for each test set, and then the `further` ones."""
    counts = {test: max(len(run.at(test)) for run in results) for test in sets_of(results)}

    def cell(runs: Runs, test: TestSet) -> str:
        own = max(len(run.at(test)) for run in runs)
        return _solved(runs, test) + f" of {own:,}" * (0 < own < counts[test])

    def seeds(runs: Runs) -> str:
        return ", ".join("–" if run.seed is None else str(run.seed) for run in runs)

    columns = {_heading(test, axis): partial(cell, test=test) for test in counts}
    footer = ["Examples", "", *(f"{count:,}" for count in counts.values()), *[""] * len(further)]
    return table(caption, results, {"Seeds": seeds, **columns, **further}, [footer])


def main_tables(
    results: Runs, failures: Mapping[str, str], by_depth_in: TestSet | None = None
) -> str:
    """`by_depth_in` is the set whose nodes are scored by their depth; by default the first."""
    costs = {"Parameters": lambda runs: f"{runs[0].parameters:,}", "Minutes": _minutes}
    if any(run.entry.recipe and run.entry.recipe.run.tries > 1 for run in results):
        costs["Tries"] = lambda runs: ", ".join(str(len(run.seconds) or "–") for run in runs)
    parts = [
        solved_table("% of examples solved: the mean, then each seed.", results, "N =", **costs)
    ]
    if of_tokens := [run for run in results if run.has_factors]:
        parts.append(_all_factors_table(of_tokens))
    if with_depths := [run for run in results if run.entry.spec.task.has_depths]:
        parts.append(_nodes_table(with_depths, by_depth_in or sets_of(results)[0]))
    if any(run.undertrained for run in results):
        parts.append(
            f"† Undertrained: within its training range, a seed gets under {LEARNED:.0%} of the "
            "nodes of depth 1 right, or if the task has no depths, solves under half. "
            "Such a row says nothing of what the method can do.\n"
        )
    if not all(all(run.sets.values()) for run in results):
        parts.append("A run that wholly failed a size was given up; past that it counts as 0.\n")
    tasks = {run.method: run.entry.spec.task_table.description for run in results}
    if len({*tasks.values()}) > 1:
        parts.append("The tasks differ, so each method was scored on examples of its own:\n")
        parts.append("".join(f"- {_text(m)}: {markdown_text(t[0])}\n" for m, t in tasks.items()))
    parts += [f"- Failed: {_text(name)}: {markdown_text(why)}\n" for name, why in failures.items()]
    return "\n".join(parts)


def _all_factors_table(results: Runs) -> str:
    tests, footer = sets_of(results), []
    for theirs in _published_for(results):
        means = dict(zip(theirs.points, theirs.seeds[0], strict=True))
        footer.append([f"The authors' {theirs.title}", *(str(means.get(t, "–")) for t in tests)])
    caption = "The same, by the authors' stricter score: all four factors of every token are right."
    columns = {_heading(test): partial(_solved, test=test, by="all_factors") for test in tests}
    return table(caption, results, columns, footer)


def _nodes_table(results: Runs, test: TestSet) -> str:
    def cell(runs: Runs, depth: int) -> str:
        shares = [s for run in runs if (s := run.right_at_depth(test, depth)) is not None]
        return spread([fmean(shares)] if shares else [])

    caption = f"% of nodes right by their depth, at {_heading(test)}: the mean over seeds."
    return table(caption, results, {str(depth): partial(cell, depth=depth) for depth in range(9)})


def _solved(runs: Runs, test: TestSet, by: str = "solved") -> str:
    return spread(run.solved(test, by=by) for run in runs if test in sets_of(runs))


def _minutes(runs: Runs) -> str:
    seconds = [sum(run.seconds) for run in runs if run.seconds]
    return f"{fmean(seconds) / 60:.1f}" if seconds else "–"


def _heading(test: TestSet, axis: str = "N =") -> str:
    return _text(test) if isinstance(test, str) else f"{axis} {test}"


def _text(name: str) -> str:
    """As code where that is safe, which it is not with a backtick or a bar."""
    return f"`{name}`" if re.fullmatch(r"[\w .,=\[\]+-]+", name) else markdown_text(name)


# The figures.


class Panel(NamedTuple):
    title: str
    curves: Sequence[Curve]
    label: str = "size, N"
    trained: int = 0  # The axis is shaded up to here.


def curves_of(
    results: Runs, solved: Callable[..., float] = Result.solved, points: Sequence[TestSet] = ()
) -> list[Curve]:
    """One for each method. By default, its points are the sizes that it was scored at."""
    curves: list[Curve] = []
    spare_colours = cycle(f"C{number}" for number in range(10))
    for method, runs in by_method(results).items():
        theirs, taken = _paper_method(method), [curve.colour for curve in curves]
        colour = theirs.colour if theirs and theirs.colour not in taken else next(spare_colours)
        title = theirs.title if theirs and method.startswith(("ladder-", "tokens-")) else method
        title += " (undertrained)" * any(run.undertrained for run in runs)
        own = points or [test for test in sets_of(runs) if isinstance(test, int)]
        curves.append(Curve(title, colour, own, [[100 * solved(r, p) for p in own] for r in runs]))
    return curves


def main_figures(results: Runs) -> dict[str, Figure]:
    figures = {"figure": figure_of(*_against_size(results))}
    if latent := [run for run in results if run.entry.spec.is_latent]:
        figures["iterations"] = figure_of(*_against_iterations(latent))
    return figures


def _against_size(results: Runs) -> Iterable[Panel]:
    """Beside it stand the authors' curves. A model of tokens is drawn by their score too."""
    curves, theirs = curves_of(results), _published_for(results)
    if curves[0].points:
        title = "Ours" if theirs else ""
        if all(run.has_factors for run in results):
            title, dotted = "Ours: all factors right (dotted: values)", curves
            curves = curves_of(results, partial(Result.solved, by="all_factors"))
            curves += [curve._replace(title="", style=":") for curve in dotted]
        yield Panel(title, curves, trained=max(run.entry.trained_size for run in results))
        if theirs:
            yield Panel("The authors, on ADD: mean of 5 seeds", theirs, trained=32)
    if files := [test for test in sets_of(results) if isinstance(test, str)]:
        yield Panel("", curves_of(results, points=files), "file")


def _against_iterations(results: Runs) -> Iterable[Panel]:
    """For a few test sets. An example counts at k if it is solved within k iterations."""
    tests = sets_of(results)
    longest = max((r["iterations"] for run in results for r in run.rows if r["solved"]), default=1)
    allowed = np.unique(np.geomspace(1, 1.5 * longest + 1, 64).astype(int)).tolist()
    for number in np.unique(np.linspace(0, len(tests) - 1, _MOST_PANELS, dtype=int)):
        test = tests[number]
        curves = curves_of(results, lambda run, k, test=test: run.solved(test, k), allowed)
        yield Panel(
            test if isinstance(test, str) else f"N = {test:,}", curves, "iterations allowed"
        )


def figure_of(*panels: Panel) -> Figure:
    """The panels side by side, each with its legend below it."""
    with rc_context({"text.parse_math": False}):  # A name stays text.
        figure = Figure((6.5 * len(panels), 5), dpi=110, layout="constrained")
        (row,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
        row[0].set(ylabel="solved, %: the mean, and lowest to highest seed", ylim=(-4, 104))
        for axes, panel in zip(row, panels, strict=True):
            draw = _draw_bars if isinstance(panel.curves[0].points[0], str) else _draw_lines
            draw(axes, panel)
            axes.set(
                title=panel.title,
                xlabel=panel.label + " (shaded: trained on)" * bool(panel.trained),
            )
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=2, frameon=False)
    return figure


def _draw_lines(axes: Axes, panel: Panel) -> None:
    for title, colour, points, seeds, style in panel.curves:
        axes.fill_between(
            points, np.min(seeds, 0), np.max(seeds, 0), color=colour, alpha=0.15, lw=0
        )
        axes.plot(points, np.mean(seeds, 0), style, color=colour, marker=".", label=title)
    ticks = sorted({int(point) for curve in panel.curves for point in curve.points})
    if panel.trained:
        axes.axvspan(min(ticks[0], panel.trained) / 1.15, panel.trained, color=SHADE, zorder=0)
    axes.set_xscale("log", base=2)
    if len(ticks) < 8:
        axes.set_xticks(ticks)
    axes.xaxis.set_major_formatter("{x:,.0f}")


def _draw_bars(axes: Axes, panel: Panel) -> None:
    """A group for each file, and a dot for each seed."""
    files, width = panel.curves[0].points, 0.8 / len(panel.curves)
    for number, curve in enumerate(panel.curves):
        places = np.arange(len(files)) - 0.4 + width * (number + 0.5)
        axes.bar(
            places, np.mean(curve.seeds, 0), 0.9 * width, color=curve.colour, label=curve.title
        )
        axes.plot(places, np.transpose(curve.seeds), "k.", ms=4)
    axes.set_xticks(range(len(files)), map(str, files))
