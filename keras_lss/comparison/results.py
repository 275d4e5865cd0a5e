"""What a comparison found, and its tables."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.figure import Figure

from keras_lss.comparison.runs import Entry, TestSet
from keras_lss.runtime.files import markdown_text, replacing, spreadsheet_text, write_text
from keras_lss.scoring import COLUMNS, Row, row_writer

_PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))
PUBLISHED_SIZES: list[int] = _PUBLISHED["sizes"]
REPORTS = ("table.md", "circuits.csv", "figure.csv", "figure.png", "iterations.png")
_FIGURE_COLUMNS = ("source", "method", "seed", "nodes", "file", "circuits", "solved", "all_factors")
# Any architecture here can compute a node from leaves, so one that cannot has not learned to.
_LEARNED = 0.99
_REACHED = 0.9
_DEPTHS = range(9)
_FAULTS = {"one_node": "One wrong node", "10_percent": "10% wrong", "random_start": "Random start"}


class Method(NamedTuple):
    title: str
    colour: str
    means: list[float]  # The authors' percentages solved, at `PUBLISHED_SIZES`.


def paper_method(name: str) -> Method | None:
    """For a recipe's name, such as `ds`, `ladder-ds`, `tokens-ds` or `paper-ds`."""
    name = {"paper-ds_ec": "ds_own"}.get(name, name)  # That recipe has the paper's name for it.
    found = _PUBLISHED["methods"].get(re.sub("^(ladder|tokens|paper)-", "", name))
    return Method(**found) if found else None


@dataclass(frozen=True)
class Result:
    """One model's scores. `sets` has the rows of `eval --csv` for each size or file."""

    entry: Entry = field(repr=False)
    method: str
    seed: int | None
    parameters: int
    seconds: float | None  # Of training, where that is on record.
    sets: dict[TestSet, list[Row]] = field(repr=False)
    facts: dict[str, Any] = field(repr=False, default_factory=dict)

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self.sets.values() for row in rows]

    @property
    def has_factors(self) -> bool:
        return self.rows[0]["all_factors"] is not None

    def at(self, test: TestSet) -> list[Row]:
        return self.sets.get(test, [])

    def solved(self, test: TestSet, iterations: float = np.inf, by: str = "solved") -> float:
        """The share solved within `iterations`. It is 0 for a set that was not scored."""
        solved = [row[by] and row["iterations"] <= iterations for row in self.at(test)]
        return sum(solved) / max(len(solved), 1)

    def right_at_depth(self, test: TestSet, depth: int) -> float | None:
        """The share of the nodes at `depth` that are right, in the circuits of this set."""
        deep = [row for row in self.at(test) if len(row["nodes_by_depth"]) > depth]
        count = sum(row["nodes_by_depth"][depth] for row in deep)
        return sum(row["right_by_depth"][depth] for row in deep) / count if count else None

    @property
    def undertrained(self) -> bool:
        first, rows = next(iter(self.sets.items()))
        if max(row["nodes"] for row in rows) > self.entry.trained_size:
            return False
        if not self.entry.spec.task.has_depths:
            return self.solved(first) < 0.5
        return (right := self.right_at_depth(first, 1)) is not None and right < _LEARNED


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
        columns = ["method", "seed", *COLUMNS, *(["file"] if files_of(self.results) else [])]
        with (
            row_writer(self.out / "circuits.csv", columns) as write_example,
            row_writer(self.out / "figure.csv", _FIGURE_COLUMNS) as write_point,
        ):
            for result in self.results:
                for test in sets_of([result]):
                    run = {"method": spreadsheet_text(result.method), "seed": result.seed}
                    run |= (
                        {"nodes": test}
                        if isinstance(test, int)
                        else {"file": spreadsheet_text(test)}
                    )
                    for row in (rows := result.at(test)):
                        write_example(run | row)
                    scores = ["solved", *["all_factors"] * result.has_factors]
                    point = {by: round(100 * result.solved(test, by=by), 2) for by in scores}
                    write_point({"source": "ours", "circuits": len(rows), **run, **point})
            for theirs in published_for(self.results):
                run = {"source": "authors", "method": theirs.title}
                for nodes, mean in zip(PUBLISHED_SIZES, theirs.means, strict=True):
                    write_point(run | {"nodes": nodes, "all_factors": mean})
        for stem, figure in self.figures.items():
            with replacing(self.out / f"{stem}.png") as scratch:
                figure.savefig(scratch)
        write_text(self.out / "table.md", self.table)
        return self

    def _repr_markdown_(self) -> str:
        return self.table


def by_method(results: Sequence[Result]) -> dict[str, list[Result]]:
    return {r.method: [run for run in results if run.method == r.method] for r in results}


def files_of(results: Sequence[Result]) -> list[str]:
    return [test for test in _scored(results) if isinstance(test, str)]


def sizes_of(results: Sequence[Result]) -> list[int]:
    return sorted(test for test in _scored(results) if isinstance(test, int))


def _scored(results: Sequence[Result]) -> Iterable[TestSet]:
    return dict.fromkeys(test for result in results for test, rows in result.sets.items() if rows)


def sets_of(results: Sequence[Result]) -> list[TestSet]:
    return [*sizes_of(results), *files_of(results)]


def published_for(results: Sequence[Result]) -> list[Method]:
    """The authors' curves, for recipes that have their methods' names and modulus."""
    found = (paper_method(r.method) for r in results if r.entry.spec.task_table.is_the_papers)
    return [*{method.title: method for method in found if method and method.means}.values()]


# The tables, in Markdown.


def main_tables(results: list[Result], failures: Mapping[str, str], by_depth_in: TestSet) -> str:
    """`by_depth_in` is the set whose nodes are scored by their depth."""
    methods, parts = by_method(results), [solved_table(results, _caption(results), costs=True)]
    if of_tokens := [result for result in results if result.has_factors]:
        parts.append(_all_factors_table(of_tokens))
    if with_depths := [result for result in results if result.entry.spec.task.has_depths]:
        parts.append(_nodes_table(with_depths, by_depth_in))
    if any(result.undertrained for result in results):
        parts.append(
            f"† Undertrained: within its training range, a seed gets under {_LEARNED:.0%} of the "
            "nodes of depth 1 right, or if the task has no depths, solves under half. "
            "Such a row says nothing of what the method can do.\n"
        )
    if not all(all(result.sets.values()) for result in results):
        parts.append(
            "A run was given up after a size that it wholly failed; past that it counts as 0.\n"
        )
    tasks = {method: runs[0].entry.spec.task_table.description for method, runs in methods.items()}
    if len({*tasks.values()}) > 1:
        parts.append("The tasks differ, so each method was scored on examples of its own:\n")
        parts.append("".join(f"- {_text(m)}: {markdown_text(t[0])}\n" for m, t in tasks.items()))
    if failures:
        causes = (f"- Failed: {_text(n)}: {markdown_text(why)}\n" for n, why in failures.items())
        parts.append("".join(causes))
    return "\n".join(parts)


def solved_table(
    results: list[Result], caption: str, axis: str = "N =", costs: bool = False
) -> str:
    def row(runs: list[Result]) -> list[str]:
        cells = [_label(runs) if costs else _text(runs[0].method)]
        cells.append(", ".join("–" if run.seed is None else str(run.seed) for run in runs))
        for test in tests:
            own, most = (max(len(run.at(test)) for run in some) for some in (runs, results))
            cells.append(_solved(runs, test) + f" of {own:,}" * (0 < own < most))
        seconds = [run.seconds for run in runs if run.seconds is not None]
        minutes = f"{np.mean(seconds) / 60:.1f}" if seconds else "–"
        return cells + [f"{runs[0].parameters:,}", minutes] * costs

    tests = sets_of(results)
    headings = ["Method", "Seeds", *(_heading(test, axis) for test in tests)]
    headings += ["Parameters", "Minutes"] * costs
    return _table(caption, headings, map(row, by_method(results).values()))


def _caption(results: list[Result]) -> str:
    counts = {test: max(len(run.at(test)) for run in results) for test in sets_of(results)}
    changes = [next(same) for _, same in groupby(sizes_of(results), counts.get)]
    nouns = {result.entry.spec.task.noun for result in results}
    noun = "examples" if len(nouns) > 1 else f"{nouns.pop()}s"
    each = f"{counts[changes[0]]:,} {noun} solved at each size" if changes else f"{noun} solved"
    caption = f"% of {each}: the mean, then each seed."
    if fewer := "; ".join(f"{counts[size]:,} from N = {size:,}" for size in changes[1:]):
        caption += f" Other sizes have other counts: {fewer}."
    files = (f" {_text(test)} holds {n:,}." for test, n in counts.items() if isinstance(test, str))
    return caption + "".join(files)


def _all_factors_table(results: list[Result]) -> str:
    tests, rows = sets_of(results), []
    for runs in by_method(results).values():
        rows.append([_label(runs), *(_solved(runs, test, "all_factors") for test in tests)])
        for theirs in published_for(runs):
            means: dict[TestSet, float] = dict(zip(PUBLISHED_SIZES, theirs.means, strict=True))
            rows.append([f"The authors' {theirs.title}", *(str(means.get(t, "–")) for t in tests)])
    caption = "The same, by the authors' stricter score: all four factors of every token are right."
    return _table(caption, ["Method", *map(_heading, tests)], rows)


def _nodes_table(results: list[Result], test: TestSet) -> str:
    def cell(runs: list[Result], depth: int) -> str:
        shares = [s for run in runs if (s := run.right_at_depth(test, depth)) is not None]
        return _percent(float(np.mean(shares))) if shares else ""

    caption = f"% of nodes right by their depth, at {_heading(test)}: the mean over seeds."
    rows = (
        [_label(r), *(cell(r, depth) for depth in _DEPTHS)] for r in by_method(results).values()
    )
    return _table(caption, ["Method", *map(str, _DEPTHS)], rows)


def overall_table(results: list[Result]) -> str:
    def row(runs: list[Result]) -> list[str]:
        whole = [np.mean([*map(run.solved, run.sets)]) for run in runs]
        tokens = [np.mean([run.right_at_depth(test, 0) or 0 for test in run.sets]) for run in runs]
        return [_text(runs[0].method), _spread(whole), _spread(tokens)]

    caption = "% over all the lengths below: the mean, then each seed."
    headings = ["Task", "Wholly right", "Tokens right"]
    return _table(caption, headings, map(row, by_method(results).values()))


def reach_table(results: list[Result], sharpened: list[Result], repair: str) -> str:
    """`repair` says on which circuits that was measured."""

    def row(runs: list[Result]) -> list[str]:
        found = [run.facts["recovered"] for run in runs if "recovered" in run.facts]
        repairs = [_spread([each[fault] for each in found]) if found else "" for fault in _FAULTS]
        again = by_method(sharpened).get(runs[0].method)
        each = f" ({', '.join(_reach([run]) for run in runs)})" if runs[1:] else ""
        sharp = [_reach(again) if again else ""] if sharpened else []
        return [_label(runs), _reach(runs) + each, *sharp, *repairs]

    also = "; sharpened, of the first seed with sharper attention" * bool(sharpened)
    caption = (
        f"Reach is the largest N solved {_REACHED:.0%} of the time{also}. "
        f"Repair is the % of {repair} solved after each fault."
    )
    headings = ["Method", "Reach", *(["Sharpened"] if sharpened else []), *_FAULTS.values()]
    return _table(caption, headings, map(row, by_method(results).values()))


def _reach(runs: Sequence[Result]) -> str:
    sizes = sizes_of(runs)
    held = list(takewhile(lambda n: np.mean([r.solved(n) for r in runs]) >= _REACHED, sizes))
    return f"{'≥ ' * (held == sizes)}{held[-1]:,}" if held else f"< {sizes[0]:,}"


def _table(caption: str, headings: list[str], rows: Iterable[list[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (headings, *rows))
    return "\n".join([caption, "", first, "|---" * len(headings) + "|", *others, ""])


def _heading(test: TestSet, axis: str = "N =") -> str:
    return _text(test) if isinstance(test, str) else f"{axis} {test}"


def _label(runs: Sequence[Result]) -> str:
    return _text(runs[0].method) + " †" * any(run.undertrained for run in runs)


def _solved(runs: Sequence[Result], test: TestSet, by: str = "solved") -> str:
    return _spread([run.solved(test, by=by) for run in runs]) if test in sets_of(runs) else "–"


def _percent(share: float) -> str:
    """Only a clean sweep reads 100."""
    return "100" if share == 1 else f"{min(100 * share, 99.9):.1f}"


def _spread(shares: Sequence[float | np.floating]) -> str:
    each = f" ({', '.join(_percent(float(share)) for share in shares)})" * (len(shares) > 1)
    return _percent(float(np.mean(np.array(shares)))) + each


def _text(name: str) -> str:
    """As code where that is safe, which it is not with a backtick or a bar."""
    return f"`{name}`" if re.fullmatch(r"[\w .,=\[\]+-]+", name) else markdown_text(name)
