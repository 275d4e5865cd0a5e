"""`eval`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keras_lss.cli import options
from keras_lss.cli.tables import ScoreTable
from keras_lss.runtime.shipped import DEFAULT_MODEL, find_model

if TYPE_CHECKING:
    from keras_lss.scoring.scores import Score


def evaluate(
    model: options.Model = DEFAULT_MODEL,
    sizes: Annotated[
        str | None, typer.Option(help="Sizes to draw.  [default: 32,128 nodes, without --data]")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="Circuits of each size.")] = 256,
    data: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Score this file; repeatable.")
    ] = None,
    shape: options.Shape = options.ShapeName.random,
    depth: options.Depth = None,
    leaves: options.Leaves = None,
    seed: options.Seed = 0,
    sharpness: options.Sharpness = None,
    max_iterations: options.MaxIterations = None,
    iterations: Annotated[
        str | None,
        typer.Option(metavar="K|depth+2", help="A diagnostic: ignore the model's stopping rule."),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a row for each circuit.")
    ] = None,
    start: options.Start = None,
    goal: options.Goal = None,
    scenarios: options.Scenarios = None,
    source: options.Source = None,
    columns: options.Columns = None,
    undirected: options.Undirected = False,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Score a model on seeded or given examples."""
    from keras_lss.api.scoring import score
    from keras_lss.spec import read_spec

    note = f"diagnostic: {iterations} iterations, whatever the model's stopping rule"
    table = ScoreTable(read_spec(find_model(model)).task_table, note if iterations else None)
    flags = {"start": start, "goal": goal, "scenarios": scenarios, "source": source}
    flags |= {"columns": columns, "undirected": undirected or None}
    reading: dict[str, Any] = {flag: value for flag, value in flags.items() if value is not None}

    def show(result: "Score") -> None:
        if as_json:
            print(json.dumps(result.as_dict()), flush=True)
        else:
            table.add(result.as_dict())

    score(
        model,
        None if sizes is None else options.integers("--sizes", sizes),
        count,
        data=data or (),
        shape=shape.value,
        depth=depth,
        leaves=leaves,
        seed=seed,
        max_iterations=max_iterations,
        iterations=int(number) if (number := (iterations or "")[:12]).isdecimal() else iterations,
        sharpness=sharpness,
        csv=csv,
        allow_import=allow_import,
        on_score=show,
        **reading,
    )
