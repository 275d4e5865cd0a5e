"""Parse a circuit from either spelling: split it into equations, then link their names."""

import re
from collections.abc import Sequence
from itertools import islice

from keras_lss.errors import InputError
from keras_lss.runtime.files import MAX_SKIPPED_LINES
from keras_lss.runtime.limits import DEFAULT_MAX_NODES, MAX_NODES
from keras_lss.tasks.circuits.circuit import (
    ABSENT,
    LARGEST_MODULUS,
    MAX_OPERANDS,
    MODULUS,
    Circuit,
    CycleError,
    Signature,
    blank_batch,
    checked_words,
    whole_number,
)
from keras_lss.tasks.circuits.expression import (
    MIXED,
    ExpressionParser,
    Node,
    Operand,
    quote,
    too_many_nodes,
)

# Patterns that the SavedModel's parser shares, so they hold in RE2 too.
LINE_END = "\r\n|[\r\x85\u2028\u2029]"
COMMENT = r"#[^\n]*"
SEPARATOR = r"[;,]|<EQ_SEP>"

_LONGEST_EQUATION = 16_000_000
_PASTED = {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "\ufeff": " ", "\u200b": " "}
_EQUATION = re.compile(r"[^;\s][^;\n]*")
_TOKEN = re.compile(r"\*\*|[-+*/÷^%()=]|[^-+*/÷^%()=\s]+")
_NUMBER_FIRST = re.compile(r"[;\n][^\S\n]*+(?:[-+][^\S\n]*+)?[0-9][0-9.]*+[^\S\n]*+=")
_NOT_EQUALS = re.compile(r"(?:\*\*|//|[-+*/%^:<>!=&|])=|=>|<-|->")
# No equation ends with a number where the next may start with one, so this is never two.
_COMMA_IN_NUMBER = re.compile(r"(?<![^-+*/=(;>\s])[0-9]++(?:,[0-9]++)++")


def max_characters(max_nodes: int) -> int:
    """Enough for a generated circuit of `max_nodes` as one JSON line, with its values."""
    return min(max(4_000_000, 128 * max_nodes), 300_000_000)


def max_symbols(max_nodes: int) -> int:
    """On one side of an equation. A node takes in at most two more operators and operands."""
    return max(80_000, 4 * max_nodes)


def parse(
    text: str,
    modulus: int = MODULUS,
    *,
    words: Sequence[str] | None = None,
    max_operands: int = MAX_OPERANDS,
    max_nodes: int = DEFAULT_MAX_NODES,
) -> Circuit:
    """Read one circuit. Raises `InputError`, naming the line and the cause.

    `words` are the operators of a table task, whose circuits are in the authors' form.
    Expressions of more than `max_operands` operands are rewritten into hidden nodes.
    """
    signature = Signature(
        whole_number("modulus", modulus, 2, LARGEST_MODULUS),
        None if words is None else checked_words(words),
        whole_number("max_operands", max_operands, 2, MAX_OPERANDS),
    )
    return parse_for(text, signature, whole_number("max_nodes", max_nodes, 1, MAX_NODES))


def parse_for(text: str, signature: Signature, max_nodes: int = DEFAULT_MAX_NODES) -> Circuit:
    """`parse`, for the task and the limit of a model."""
    text = _cleaned(text, max_nodes)
    authors_form = signature.words is not None or bool(_NUMBER_FIRST.search("\n" + text))
    parser = ExpressionParser(authors_form, signature, max_nodes)
    nodes: dict[str, Node] = {}
    starts: list[int] = []  # Of the equations, in `text`.
    awaited: dict[str, int] = {}  # Where each name not yet defined was first used.
    for equation in _EQUATION.finditer(text):
        start = equation.start()
        try:
            name, node = _parse_equation(equation[0], parser, max_symbols(max_nodes))
            if name in nodes:
                first = _place(text, starts[list(nodes).index(name)])
                raise InputError(f"{quote(name)} is defined twice, first at {first}")
            nodes[name] = node
            if len(nodes) + len(parser.rewriter.hidden) > max_nodes:
                raise too_many_nodes(max_nodes)
        except InputError as error:
            raise InputError(f"{_place(text, start)}: {error}") from None
        starts.append(start)
        for used in parser.names_used:
            if used not in nodes:
                awaited.setdefault(used, start)
    if not nodes:
        raise InputError("line 1: the circuit is empty: it has no equation")
    for name, start in awaited.items():
        if name not in nodes:
            raise InputError(f"{_place(text, start)}: {quote(name)} is not defined")
    try:
        return _link(nodes, list(parser.rewriter.hidden), signature)
    except CycleError as error:
        raise InputError(f"{_place(text, starts[error.nodes[0]])}: {error}") from None


def _cleaned(text: str, max_nodes: int) -> str:
    """Without comments, and with each equation ended by a line feed or a semicolon."""
    if not isinstance(text, str):
        raise InputError(f"expected the text of a circuit, as a str, not {type(text).__name__}")
    if len(text) > (limit := max_characters(max_nodes)):
        raise InputError(
            f"the circuit is longer than the limit of {limit:,} characters, "
            f"which follows from the model's limit of {max_nodes:,} nodes"
        )
    # Counting is quick, so a huge text is refused before it is parsed.
    lines, signs = max(map(text.count, "\r\n")), text.count("=")
    if lines > MAX_SKIPPED_LINES + 9 * signs:
        raise InputError(f"line {lines}: the text is nearly all blank lines and comments")
    if signs > max_nodes and "#" not in text:
        raise too_many_nodes(max_nodes)
    starts = range(0, len(text) - _LONGEST_EQUATION, _LONGEST_EQUATION)
    if any(text.find("=", at, at + _LONGEST_EQUATION) < 0 for at in starts):
        raise InputError(f"an equation is over the limit of {_LONGEST_EQUATION:,} characters")
    text = re.sub(COMMENT, "", re.sub(LINE_END, "\n", text))
    for pasted, plain in _PASTED.items():
        text = text.replace(pasted, plain)
    if (stray := max(text.find("\ufffd"), text.find("\0"))) >= 0:
        raise InputError(f"{_line(text, stray)}: is not UTF-8 or UTF-16 text; save it as UTF-8")
    if text.count("=") > max_nodes:
        raise too_many_nodes(max_nodes)
    if "," in text and (number := _COMMA_IN_NUMBER.search(text)):
        raise InputError(
            f"{_line(text, number.start())}: {quote(number[0])} has a comma, which ends an "
            f"equation; write an integer, in digits alone"
        )
    return re.sub(SEPARATOR, ";", text)


def _line(text: str, position: int) -> str:
    number = text.count("\n", 0, position) + 1
    return f"line {number}"


def _place(text: str, start: int) -> str:
    """Of the equation at `start`. It is worked out only for an error."""
    before = text[:start].rpartition("\n")[2]
    after = text[start:].partition("\n")[0].partition(";")[2]
    index = sum(1 for _ in _EQUATION.finditer(before)) + 1
    alone = index == 1 and not _EQUATION.search(after)
    return _line(text, start) + ("" if alone else f", equation {index}")


def _tokens(side: str, limit: int) -> list[str]:
    tokens = [match[0] for match in islice(_TOKEN.finditer(side), limit + 1)]
    if len(tokens) > limit:
        raise InputError(f"the equation is longer than the limit of {limit:,} symbols")
    return tokens


def _parse_equation(equation: str, parser: ExpressionParser, limit: int) -> tuple[str, Node]:
    if parser.authors_form:
        left, _, name = equation.partition("=")
        name = name.strip()
        if name.isidentifier() and (plain := parser.plain(left.split(None, 2 * MAX_OPERANDS))):
            return parser.name(name), plain

    if equation.startswith(("//", "/*")):
        raise InputError(f"{equation[:2]!r} does not start a comment; use '#'")
    if equation.startswith("```"):
        raise InputError("a Markdown code fence is no part of a circuit; remove it")
    if sign := _NOT_EQUALS.search(equation):
        raise InputError(
            f"{sign[0]!r} is not supported; define each name once, by an equation with one '='"
        )
    sides = equation.split("=")
    if len(sides) != 2 or not all(side.strip() for side in sides):
        raise InputError(f"{quote(equation.strip())} is not an equation with one '=' and two sides")
    if parser.authors_form:
        sides.reverse()
    target, source = (_tokens(side, limit) for side in sides)

    if parser.authors_form and (len(target) > 1 or target[0].isdigit()):
        if parser.has_tables:
            raise InputError(
                f"expected one name after '=', as this task's circuits are in the authors' form, "
                f"with the name last: 1 = a; a {parser.words[0]} a = b"
            )
        raise InputError(
            f"expected one name after '=', as the circuit is in the authors' form "
            f"(a number stands alone before an '='); {MIXED}"
        )
    if len(target) > 1:
        raise _not_one_name(sides[0].strip(), target, source)
    expression = parser.parse(source)
    node = Node(None, (expression,)) if isinstance(expression, str) else expression
    return parser.name(target[0]), node


def _not_one_name(written: str, target: list[str], source: list[str]) -> InputError:
    found = f"expected one name before '=', found {quote(written)}"
    computes = any(token.upper() in ("+", "-", "*", "ADD", "SUB", "MUL") for token in target[1:])
    if computes and len(source) == 1 and source[0].isidentifier():
        return InputError(
            f"{found}; the circuit is in algebra (no number stands alone before an '='), "
            f"and {MIXED}"
        )
    return InputError(f"{found}; write the name alone, with no keyword, type or space in it")


def _link(named: dict[str, Node], hidden: list[Node], signature: Signature) -> Circuit:
    nodes = [*named.values(), *hidden]
    keys: list[Operand] = [*named, *range(len(hidden))]
    index = {key: position for position, key in enumerate(keys)}
    arrays = {field: array[0] for field, array in blank_batch(1, len(nodes)).items()}
    arrays["literals"][:] = [ABSENT if node.literal is None else node.literal for node in nodes]
    for slot in range(MAX_OPERANDS):
        arrays["operands"][:, slot] = [
            index[operands[slot]] if slot < len(operands) else ABSENT for _, operands, _ in nodes
        ]
    for slot in range(MAX_OPERANDS - 1):
        arrays["operators"][:, slot] = [
            codes[slot] if slot < len(codes) else ABSENT for _, _, codes in nodes
        ]
    return Circuit(names=tuple(named), modulus=signature.modulus, words=signature.words, **arrays)
