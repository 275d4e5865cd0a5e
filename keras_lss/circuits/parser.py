"""Parse a circuit from either spelling: split it into equations, then link their names."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import islice

from keras_lss.circuits.circuit import MODULUS, Circuit, blank_batch
from keras_lss.circuits.expression import MIXED, ExpressionParser, quote
from keras_lss.circuits.rewrite import Node, Operand
from keras_lss.errors import InputError
from keras_lss.limits import MAX_NODES

MAX_CHARACTERS = 4_000_000
MAX_SYMBOLS = 4 * MAX_NODES  # Each node takes in at most two more operators and operands.

# Patterns that the SavedModel's parser shares, so they hold in RE2 too.
LINE_END = "\r\n|[\r\x85\u2028\u2029]"
COMMENT = r"#[^\n]*"
SEPARATOR = r"[;,]|<EQ_SEP>"

_PASTED = {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "\ufeff": " ", "\u200b": " "}
_TOKEN = re.compile(r"\*\*|[-+*/÷^%()=]|[^-+*/÷^%()=\s]+")
_NUMBER_FIRST = re.compile(r"\s*(?:[-+]\s*)?[0-9][0-9.]*\s*=")
_TOO_MANY_NODES = f"the circuit needs more than the limit of {MAX_NODES:,} nodes"


def parse(text: str, modulus: int = MODULUS) -> Circuit:
    """Read one circuit. Raises `InputError`, naming the line and the cause."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the circuit is longer than the limit of {MAX_CHARACTERS:,} characters")
    text = re.sub(COMMENT, "", re.sub(LINE_END, "\n", text))
    for pasted, plain in _PASTED.items():
        text = text.replace(pasted, plain)
    # Counting is quick, so a huge circuit is refused before it is parsed.
    if text.count("=") > MAX_NODES:
        raise InputError(_TOO_MANY_NODES)

    equations = list(islice(_equations(text), MAX_NODES + 1))  # Any more have no "=".
    authors_form = any(_NUMBER_FIRST.match(equation) for _, equation in equations)
    parser = ExpressionParser(authors_form, modulus)
    nodes: dict[str, Node] = {}
    places: dict[str, str] = {}
    first_uses: dict[str, str] = {}
    for place, equation in equations:
        try:
            name, node = _parse_equation(equation, parser)
            if name in nodes:
                raise InputError(f"{quote(name)} is defined twice, first at {places[name]}")
            nodes[name], places[name] = node, place
            if len(nodes) + len(parser.rewriter.hidden) > MAX_NODES:
                raise InputError(_TOO_MANY_NODES)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        for used in parser.names_used:
            first_uses.setdefault(used, place)
    if not nodes:
        raise InputError("line 1: the circuit is empty: it has no equation")
    for name, place in first_uses.items():
        if name not in nodes:
            raise InputError(f"{place}: {quote(name)} is not defined")

    circuit = _link(nodes, list(parser.rewriter.hidden), modulus)
    _refuse_cycles(circuit, places)
    return circuit


def _equations(text: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        parts = [part for part in re.split(SEPARATOR, line) if part.strip()]
        for index, part in enumerate(parts, 1):
            yield f"line {number}" + (f", equation {index}" if len(parts) > 1 else ""), part


def _tokens(side: str) -> list[str]:
    tokens = [match[0] for match in islice(_TOKEN.finditer(side), MAX_SYMBOLS + 1)]
    if len(tokens) > MAX_SYMBOLS:
        raise InputError(f"the equation is longer than the limit of {MAX_SYMBOLS:,} symbols")
    return tokens


def _parse_equation(equation: str, parser: ExpressionParser) -> tuple[str, Node]:
    sides = equation.split("=")
    if len(sides) != 2 or not all(side.strip() for side in sides):
        raise InputError(f"{quote(equation.strip())} is not an equation with one '=' and two sides")
    target, source = map(_tokens, reversed(sides) if parser.authors_form else sides)

    if parser.authors_form and (len(target) > 1 or target[0].isdigit()):
        raise InputError(
            f"expected one name after '=', as the circuit is in the authors' form "
            f"(a number stands alone before an '='); {MIXED}"
        )
    expression = parser.parse(source)
    if len(target) > 1:
        raise InputError(
            f"expected one name before '=', found {quote(sides[0].strip())}; "
            f"the circuit is in algebra (no number stands alone before an '='), and {MIXED}"
        )
    node = Node(None, (expression,)) if isinstance(expression, str) else expression
    return parser.name(target[0]), node


def _link(named: dict[str, Node], hidden: list[Node], modulus: int) -> Circuit:
    nodes = [*named.values(), *hidden]
    keys: list[Operand] = [*named, *range(len(hidden))]
    index = {key: position for position, key in enumerate(keys)}
    arrays = {field: array[0] for field, array in blank_batch(1, len(nodes)).items()}
    for position, (literal, operands, operators) in enumerate(nodes):
        if literal is None:
            arrays["operands"][position, : len(operands)] = [index[key] for key in operands]
            arrays["operators"][position, : len(operators)] = operators
        else:
            arrays["literals"][position] = literal
    return Circuit(names=tuple(named), modulus=modulus, **arrays)


def _refuse_cycles(circuit: Circuit, places: dict[str, str]) -> None:
    try:
        TopologicalSorter(circuit.parents()).prepare()
    except CycleError as error:
        names = [circuit.names[node] for node in error.args[1][1:] if node < len(circuit.names)]
        shown = [*names, names[0]] if len(names) <= 8 else [*names[:8], "…"]
        raise InputError(f"{places[names[0]]}: a cycle: {' -> '.join(shown)}") from None
