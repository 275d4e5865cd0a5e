"""A comparison as Markdown."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, takewhile
from typing import Any

import numpy as np

from keras_lss.comparison.results import LEARNED, Result, TestSet, by_method, sets_of, sizes_of
from keras_lss.comparison.study import SHARPENED, Study
from keras_lss.runtime.escaping import markdown_text

Inside = Mapping[str, Mapping[str, Any]]  # What `measuring` found, by the run's name.

REACHED = 0.9
_DEPTHS = range(9)
_FAULTS = {"one_node": "One wrong node", "10_percent": "10% wrong", "random_start": "Random start"}


def main_tables(results: list[Result], failures: Mapping[str, str], by_depth_in: TestSet) -> str:
    """`by_depth_in` is the set whose nodes are scored by their depth."""
    methods = by_method(results)
    parts = [_solved_table(results)]
    if with_depths := [result for result in results if result.entry.recipe.task.task.has_depths]:
        parts.append(_nodes_table(with_depths, by_depth_in))
    if any(result.undertrained for result in results):
        parts.append(
            f"† Undertrained: within its training range, a seed gets under {LEARNED:.0%} of the "
            "nodes of depth 1 right, or if the task has no depths, solves under half. "
            "Such a row says nothing of what the method can do.\n"
        )
    if len({_task(runs) for runs in methods.values()}) > 1:
        parts.append("The tasks differ, so each method was scored on examples of its own:\n")
        parts.append("".join(f"- {_text(m)}: {_task(runs)[0]}\n" for m, runs in methods.items()))
    if failures:
        causes = (f"- Failed: {_text(n)}: {markdown_text(why)}\n" for n, why in failures.items())
        parts.append("".join(causes))
    return "\n".join(parts)


def _solved_table(results: list[Result]) -> str:
    def fewer(runs: list[Result], test: TestSet) -> str:
        own, most = (max(len(run.at(test)) for run in some) for some in (runs, results))
        return f" of {own:,}" if 0 < own < most else ""

    tests = sets_of(results)
    rows = (
        [
            _label(runs),
            ", ".join(str(run.seed) for run in runs),
            *(_solved(runs, test) + fewer(runs, test) for test in tests),
            f"{runs[0].parameters:,}",
            f"{np.mean([run.flops for run in runs]) / 1e12:.3g}",
            f"{np.mean([run.seconds for run in runs]) / 60:.1f}",
        ]
        for runs in by_method(results).values()
    )
    headings = ["Method", "Seeds", *map(_heading, tests), "Parameters", "TFLOP", "Minutes"]
    return _table(_caption(results), headings, rows)


def _caption(results: list[Result]) -> str:
    counts = {test: max(len(run.at(test)) for run in results) for test in sets_of(results)}
    changes = [next(same) for _, same in groupby(sizes_of(results), counts.get)]
    nouns = {result.entry.recipe.task.task.noun for result in results}
    noun = "examples" if len(nouns) > 1 else f"{nouns.pop()}s"
    each = f"{counts[changes[0]]:,} {noun} solved at each size" if changes else f"{noun} solved"
    caption = f"% of {each}: the mean, then each seed."
    if fewer := "; ".join(f"{counts[size]:,} from N = {size:,}" for size in changes[1:]):
        caption += f" Other sizes have other counts: {fewer}."
    files = (f" {_text(test)} holds {n:,}." for test, n in counts.items() if isinstance(test, str))
    return caption + "".join(files)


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
    def by_token(run: Result) -> float:
        return float(np.mean([run.right_at_depth(test, 0) or 0 for test in run.sets]))

    rows = (
        [
            _text(method),
            _spread([float(np.mean([*map(run.solved, run.sets)])) for run in runs]),
            _spread([*map(by_token, runs)]),
        ]
        for method, runs in by_method(results).items()
    )
    caption = "% over all the lengths below: the mean, then each seed."
    return _table(caption, ["Task", "Wholly right", "Tokens right"], rows)


def depth_table(results: list[Result], study: Study) -> str:
    depths = sizes_of(results)
    caption = (
        f"% of {len(results[0].at(depths[0]))} circuits of {study.large_nodes} nodes solved at "
        "each depth: the mean, then each seed."
    )
    rows = (
        [_text(method), *(_solved(runs, depth) for depth in depths)]
        for method, runs in by_method(results).items()
    )
    return _table(caption, ["Method", *(f"Depth {depth}" for depth in depths)], rows)


def reach_table(
    results: list[Result], sharpened: list[Result], inside: Inside, study: Study
) -> str:
    def row(runs: list[Result]) -> list[str]:
        found = [inside[run.entry.name]["recovered"] for run in runs if run.entry.name in inside]
        repairs = [_spread([each[fault] for each in found]) if found else "" for fault in _FAULTS]
        again = by_method(sharpened).get(runs[0].method)
        each = f" ({', '.join(_reach([run]) for run in runs)})" if runs[1:] else ""
        sharp = [_reach(again) if again else ""] if sharpened else []
        return [_label(runs), _reach(runs) + each, *sharp, *repairs]

    also = f"; sharpened, of the first seed at sharpness {SHARPENED:g}" if sharpened else ""
    caption = (
        f"Reach is the largest N solved {REACHED:.0%} of the time{also}. Repair is the % of "
        f"{study.fault_count} circuits of {study.fault_nodes} nodes solved after each fault. "
        "A sweep ends where none is solved, and what lies beyond counts as 0."
    )
    headings = ["Method", "Reach", *(["Sharpened"] if sharpened else []), *_FAULTS.values()]
    return _table(caption, headings, map(row, by_method(results).values()))


def _reach(runs: Sequence[Result]) -> str:
    """The largest size up to which the mean over seeds is at least REACHED."""
    sizes = sizes_of(runs)
    held = list(takewhile(lambda n: np.mean([r.solved(n) for r in runs]) >= REACHED, sizes))
    return f"{'≥ ' * (held == sizes)}{held[-1]:,}" if held else f"< {sizes[0]:,}"


def _table(caption: str, headings: list[str], rows: Iterable[list[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (headings, *rows))
    return "\n".join([caption, "", first, "|---" * len(headings) + "|", *others, ""])


def _heading(test: TestSet) -> str:
    return _text(test) if isinstance(test, str) else f"N = {test}"


def _label(runs: Sequence[Result]) -> str:
    return _text(runs[0].method) + (" †" if any(run.undertrained for run in runs) else "")


def _solved(runs: Sequence[Result], test: TestSet) -> str:
    return _spread([run.solved(test) for run in runs]) if test in sets_of(runs) else "–"


def _percent(share: float) -> str:
    """Only a clean sweep reads 100."""
    return "100" if share == 1 else f"{min(100 * share, 99.9):.1f}"


def _spread(shares: list[float]) -> str:
    each = f" ({', '.join(map(_percent, shares))})" if len(shares) > 1 else ""
    return _percent(float(np.mean(shares))) + each


def _text(name: str) -> str:
    """As code where that is safe, which it is not with a backtick or a bar."""
    return f"`{name}`" if re.fullmatch(r"[\w .,=\[\]+-]+", name) else markdown_text(name)


def _task(runs: Sequence[Result]) -> tuple[str, object]:
    words, identity = runs[0].entry.recipe.task.description
    return markdown_text(words), identity
