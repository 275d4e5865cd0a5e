"""`prove` and `verify`."""

import json
from typing import Annotated

import typer

from keras_lss.cli import options
from keras_lss.runtime.progress import say
from keras_lss.runtime.shipped import DEFAULT_MODEL, PROVABLE_MODEL

_PROVED_FOR_GRAPHS = """\
proved: on every {covers}, of any size and degree, the model stops with the
right answer within nodes + 1 iterations.
  step    {step_cases:,} cases, each with any number of edges; \
margin {step_margin:.3g}, after float32's rounding
It took {seconds} s."""
_PROVED_FOR_CIRCUITS = """\
proved: from any starting state, every {covers} reaches its right
values within depth + 2 iterations, and stops there.
  lookup  {name_pairs:,} pairs of names, margin at least {lookup_margin:.3g}; \
rounding moves it by at most {lookup_rounding:.2g}
  step    {step_cases:,} cases, least margin {step_margin:.3g}; \
rounding moves it by at most {step_rounding:.2g}
That holds for solve, eval and simulate, which compute in float64. Traces and the export run the
Keras layers in float32. Their step was checked on every case, with this machine's kernels:
the least margin is {float32_step_margin:.3g}, \
and no logit is more than {float32_difference:.2g} from float64's.
It took {seconds} s."""


def prove(
    model: options.Model = PROVABLE_MODEL,
    max_nodes: Annotated[
        int | None,
        typer.Option(help="Prove it for circuits up to this size.  [default: all its names]"),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="For graphs, print the rule that the weights follow.")
    ] = False,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Prove from its weights that a model solves every circuit, or every graph.

    Exit status: 0 if proved, 1 if not, 2 for bad input or a kind of model that it cannot judge.
    """
    from keras_lss.proof import prove as run

    proof = run(model, max_nodes=max_nodes, explain=explain, allow_import=allow_import)
    if as_json:
        print(json.dumps(proof.as_dict()))
    elif proof.proved:
        print(
            (_PROVED_FOR_CIRCUITS if proof.max_nodes else _PROVED_FOR_GRAPHS).format(**vars(proof))
        )
        if proof.rule:
            print("\nA position's next value is given by the first row that fits it.")
            width = max(len(condition) for condition, _ in proof.rule)
            for condition, value in [("if", "it becomes"), *proof.rule]:
                print(f"  {condition:<{width}}  {value}")
    elif not proof.counterexample:
        print(f"# not proved: {proof.reason}")
    elif proof.max_nodes:  # Standard output is then a file that `solve` reads.
        print(f"# not proved: {proof.reason}\n# the model gets this circuit wrong:")
        print(proof.counterexample.replace(" <EQ_SEP> ", "\n"))
    else:  # And JSON has no comments.
        say(f"not proved: {proof.reason}")
        say("the model gets this graph wrong:")
        print(proof.counterexample)
    if not proof.proved:
        raise typer.Exit(1)


def verify(
    model: options.Model = DEFAULT_MODEL,
    seed: Annotated[int, typer.Option(min=0, help="Draws the names and own values.")] = 0,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Check one step of a model of circuits, on every combination of operators and values.

    No errors means that the arithmetic was right in every case, each under one draw of
    names. It does not prove that attention finds the operands in every circuit: `prove` does.
    """
    from keras_lss.storage import Opened

    opened = Opened(model, allow_import)
    opened.spec.require_circuits("verify")
    solver = opened.latent("verify")
    from keras_lss.proof.circuits import verify as run

    report = run(solver, seed)
    if as_json:
        print(json.dumps(report))
        return
    for wrong in report["wrong"]:
        shown = {key: "empty" if value is None else value for key, value in wrong.items()}
        print("{case}: expected {expected}, found {found} (own value {own})".format(**shown))
    for name, group in [*report["groups"].items(), ("total", report)]:
        print(f"{name:<9}{group['cases']:>10,} cases{group['errors']:>9,} errors")
