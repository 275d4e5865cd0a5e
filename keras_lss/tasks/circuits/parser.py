"""Parse a circuit from either spelling: split it into equations, and link their names.

Each side of an equation is rewritten into nodes of at most two or three operands. No arithmetic
is done here: `2 * 3` becomes two leaves and a product, for the model to solve.
"""

import re
from collections import deque
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple

from keras_lss.errors import InputError
from keras_lss.runtime.files import MAX_SKIPPED_LINES
from keras_lss.runtime.machine import DEFAULT_MAX_NODES, MAX_NODES
from keras_lss.tasks.circuits.circuit import (
    ABSENT,
    ADD,
    LARGEST_MODULUS,
    MAX_OPERANDS,
    MODULUS,
    MUL,
    OPERATORS,
    SUB,
    Circuit,
    CycleError,
    Signature,
    blank_batch,
    checked_words,
    whole_number,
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
# No equation ends with a number where the next may start with one, so this is never two.
_COMMA_IN_NUMBER = re.compile(r"(?<![^-+*/=(;>\s])[0-9]++(?:,[0-9]++)++")

MAX_NESTING = 1_000
MAX_EXPONENT_DIGITS = 1_000

SIGNS = {"+": ADD, "-": SUB, "*": MUL}
_BOUND = 10**MAX_EXPONENT_DIGITS
_TOO_LARGE = f"an exponent has more than the limit of {MAX_EXPONENT_DIGITS:,} digits"


class Node(NamedTuple):
    literal: int | None = None
    operands: tuple["Operand", ...] = ()
    operators: tuple[int, ...] = ()


# A user's name, or an index into `Rewriter.hidden`.
Operand = str | int

# A name, or a node that has no place yet and may still become the equation's own.
Expression = str | Node

# Expressions, each with the operator that stands before it (ADD before the first).
Chain = list[tuple[int, Expression]]


def too_many_nodes(max_nodes: int) -> InputError:
    return InputError(f"the circuit needs more than the model's limit of {max_nodes:,} nodes")


def quote(token: str) -> str:
    return repr(token if len(token) <= 40 else token[:40] + "…")


def unexpected(token: str, expected: str) -> InputError:
    return InputError(f"expected {expected}, found {quote(token)}")


class ExpressionParser:
    """Reads the expressions of one circuit, in the authors' form or in algebra.

    It is a loop with its own stack, so no input overflows Python's.
    """

    def __init__(self, authors_form: bool, signature: Signature, max_nodes: int) -> None:
        self.authors_form = authors_form
        self.modulus = signature.modulus
        self.has_tables = signature.words is not None
        self.words = signature.words or OPERATORS
        self.codes = {word.upper(): code for code, word in enumerate(self.words)}
        self.operators = self.codes if authors_form else SIGNS
        self.an_operator = f"an operator ({', '.join(self.words if authors_form else SIGNS)})"
        self.rewriter = Rewriter(signature.max_operands, max_nodes)
        self.names_used: list[str] = []  # By the expression parsed last.

    def parse(self, tokens: Sequence[str]) -> Expression:
        combine = self.rewriter.left_to_right if self.authors_form else self.rewriter.by_precedence
        outer: list[tuple[Chain, int, bool]] = []  # One entry for each open parenthesis.
        chain: Chain = []
        code: int | None = ADD  # The operator that waits for its operand, if any.
        negative = False
        self.names_used = []
        if self.authors_form and "**" in tokens:
            raise unexpected("**", self.an_operator)

        unread = deque(tokens)
        while unread:
            token = unread.popleft()
            if code is None and token != ")":
                if (code := self.operators.get(token.upper())) is None:
                    raise unexpected(token, self.an_operator)
            elif code is None:
                if not outer:
                    raise InputError("')' closes nothing")
                inner = self._raised(combine(chain), _take_exponent(unread))
                chain, before, negated = outer.pop()
                chain.append((before, self._signed(inner, negated)))
            elif token in ("+", "-") and not self.has_tables:
                negative ^= token == "-"
            elif token == "(":
                if len(outer) == MAX_NESTING:
                    raise InputError(f"parentheses nest deeper than the limit of {MAX_NESTING:,}")
                outer.append((chain, code, negative))
                chain, code, negative = [], ADD, False
            else:
                chain.append((code, self._atom(token, negative, _take_exponent(unread))))
                code, negative = None, False

        if code is not None:
            raise InputError(f"expected a name or an integer after {quote(tokens[-1])}")
        if outer:
            raise InputError("'(' is never closed")
        return combine(chain)

    def plain(self, words: list[str]) -> Node | None:
        """`a ADD b MUL c`, with names alone and short enough for one node; else `None`.

        Generated circuits consist of these, and this is several times quicker than `parse`.
        """
        if len(words) % 2 == 0 or len(words) > 2 * self.rewriter.max_operands:
            return None
        codes, names = self.codes, words[::2]
        for name in names:
            if not name.isidentifier() or name.upper() in codes:
                return None
        try:
            operators = tuple([codes[word] for word in words[1::2]])
        except KeyError:
            return None
        self.names_used = names
        return Node(None, tuple(names), operators)

    def name(self, token: str, expected: str = "a name") -> str:
        if not token.isidentifier():
            raise unexpected(token, expected)
        if self.authors_form and token.upper() in self.codes:
            raise InputError(f"expected {expected}, found the operator word {token!r}")
        return token

    def _atom(self, token: str, negative: bool, exponent: int | None) -> Expression:
        if not (token.isdigit() and token.isascii()):
            self.names_used.append(self.name(token, "a name or an integer"))
            return self._signed(self._raised(token, exponent), negative)
        # Digit by digit, since int() refuses very long numbers.
        value = reduce(lambda value, digit: (10 * value + int(digit)) % self.modulus, token, 0)
        if self.has_tables and token.lstrip("0") != str(value).lstrip("0"):
            raise unexpected(token, f"a symbol from 0 to {self.modulus - 1}")
        if exponent is not None:  # −2**2 is −(2**2).
            return self._signed(self._raised(Node(value), exponent), negative)
        return Node(-value % self.modulus if negative else value)

    def _raised(self, base: Expression, exponent: int | None) -> Expression:
        return base if exponent is None else self.rewriter.power(base, exponent)

    def _signed(self, expression: Expression, negative: bool) -> Expression:
        if negative and self.authors_form:
            raise unexpected("-", "a name or an integer")
        return self.rewriter.negate(expression) if negative else expression


class Rewriter:
    """Builds the expressions of one circuit, and collects the hidden nodes they need."""

    def __init__(self, max_operands: int, max_nodes: int) -> None:
        self.max_operands = max_operands
        self.max_nodes = max_nodes
        self.hidden: dict[Node, int] = {}
        self.powers: dict[tuple[Expression, int], Expression] = {}

    def node(self, chain: Chain) -> Expression:
        """One node for a chain that fits one. Equal subexpressions share a hidden node."""
        if len(chain) == 1:
            return chain[0][1]
        operands = tuple(
            part if isinstance(part, str) else self.hidden.setdefault(part, len(self.hidden))
            for _, part in chain
        )
        if len(self.hidden) > self.max_nodes:
            raise too_many_nodes(self.max_nodes)
        return Node(None, operands, tuple(code for code, _ in chain[1:]))

    def negate(self, expression: Expression) -> Expression:
        return self.node([(ADD, Node(0)), (SUB, expression)])

    def power(self, base: Expression, exponent: int) -> Expression:
        """By squaring: each further bit of the exponent squares, and a 1 also takes in `base`."""
        if (base, exponent) not in self.powers:
            result = base if exponent else Node(1)
            for bit in f"{exponent:b}"[1:]:
                factors = [result, result, base] if bit == "1" else [result, result]
                result = self.left_to_right([(MUL, factor) for factor in factors])
            self.powers[base, exponent] = result
        return self.powers[base, exponent]

    def left_to_right(self, chain: Chain) -> Expression:
        result = chain[0][1]
        for start in range(1, len(chain), self.max_operands - 1):
            result = self.node([(ADD, result), *chain[start : start + self.max_operands - 1]])
        return result

    def by_precedence(self, chain: Chain) -> Expression:
        """A sum of products, as balanced trees: n terms cost log n iterations, not n / 2."""
        products: list[tuple[int, Chain]] = []
        for code, part in chain:
            if code != MUL:
                products.append((code, []))
            products[-1][1].append((MUL, part))
        return self._tree([(sign, self._tree(factors)) for sign, factors in products])

    def _tree(self, chain: Chain) -> Expression:
        while len(chain) > 1:
            starts = range(0, len(chain), self.max_operands)
            chain = [self._group(chain[start : start + self.max_operands]) for start in starts]
        return chain[0][1]

    def _group(self, group: Chain) -> tuple[int, Expression]:
        code = group[0][0]
        if code == SUB:  # − a + b − c is −(a − b + c).
            group = [(ADD if sign == SUB else SUB, part) for sign, part in group]
        return code, self.node(group)


def _take_exponent(unread: deque[str]) -> int | None:
    """The exponent that `unread` starts with, if any. A tower is read from the right: **3**2 is 9.

    An exponent counts factors, so it is never reduced by the modulus.
    """
    tower = []
    while unread and unread[0] == "**":
        after = list(islice(unread, 1, 4))
        enclosed = after[::2] == ["(", ")"]
        digits = after[1] if enclosed else "".join(after[:1])
        if not (digits.isdigit() and digits.isascii()):
            raise InputError("the exponent after '**' must be a whole number, 0 or more, in digits")
        if len(digits) > MAX_EXPONENT_DIGITS:
            raise InputError(_TOO_LARGE)
        tower.append(int(digits))
        for _ in range(4 if enclosed else 2):
            unread.popleft()
    return reduce(_bounded_power, reversed(tower), 1) if tower else None


def _bounded_power(exponent: int, base: int) -> int:
    """Its size is estimated first, so that a huge one is never computed."""
    if (base.bit_length() - 1) * exponent > _BOUND.bit_length() or base**exponent >= _BOUND:
        raise InputError(_TOO_LARGE)
    return base**exponent


def max_characters(max_nodes: int) -> int:
    """Enough for a generated circuit of `max_nodes` as one JSON line, with its values."""
    return min(max(4_000_000, 128 * max_nodes), 300_000_000)


def parse(
    text: str,
    modulus: int = MODULUS,
    *,
    words: Sequence[str] | None = None,
    max_operands: int = MAX_OPERANDS,
    max_nodes: int = DEFAULT_MAX_NODES,
) -> Circuit:
    """Read one circuit, in algebra or in the authors' form.

        parse("a = 7; b = a * a + 1")

    Args:
        text: The equations. A fault in them raises `InputError`, which names the line and cause.
        modulus: The number of symbols.
        words: The operators of a table task, whose circuits are in the authors' form.
        max_operands: Longer expressions are rewritten into hidden nodes.
        max_nodes: A circuit that needs more is refused.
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
    max_symbols = max(80_000, 4 * max_nodes)  # A node takes in two more operators and operands.
    nodes: dict[str, Node] = {}
    starts: list[int] = []  # Of the equations, in `text`.
    awaited: dict[str, int] = {}  # Where each name not yet defined was first used.
    for equation in _EQUATION.finditer(text):
        start = equation.start()
        try:
            name, node = _parse_equation(equation[0], parser, max_symbols)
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
    if (stray := text.find("\ufffd")) >= 0:
        raise InputError(f"{_place(text, stray)}: is not UTF-8 or UTF-16 text; save it as UTF-8")
    if text.count("=") > max_nodes:
        raise too_many_nodes(max_nodes)
    if "," in text and (number := _COMMA_IN_NUMBER.search(text)):
        raise InputError(
            f"{_place(text, number.start())}: {quote(number[0])} has a comma, which ends an "
            f"equation; write an integer, in digits alone"
        )
    return re.sub(SEPARATOR, ";", text)


def _place(text: str, start: int) -> str:
    """Of the equation at `start`. It is worked out only for an error."""
    line = text.count("\n", 0, start) + 1
    index = text.count(";", text.rfind("\n", 0, start) + 1, start) + 1
    return f"line {line}" + (f", equation {index}" if index > 1 else "")


def _parse_equation(equation: str, parser: ExpressionParser, limit: int) -> tuple[str, Node]:
    if parser.authors_form:
        left, _, name = equation.partition("=")
        name = name.strip()
        if name.isidentifier() and (plain := parser.plain(left.split(None, 2 * MAX_OPERANDS))):
            return parser.name(name), plain

    sides = equation.split("=")
    if len(sides) != 2 or not all(side.strip() for side in sides):
        raise InputError(
            f"{quote(equation.strip())} is not an equation with one '=' and two sides; "
            "a comment starts with '#'"
        )
    target, source = reversed(sides) if parser.authors_form else sides
    if not (name := target.strip()).isidentifier():
        side = "after" if parser.authors_form else "before"
        raise InputError(
            f"expected one name {side} '=', found {quote(equation.strip())}. Names come last if a "
            "number stands alone before any '=', or if the task has tables, and otherwise first"
        )
    tokens = [match[0] for match in islice(_TOKEN.finditer(source), limit + 1)]
    if len(tokens) > limit:
        raise InputError(f"the equation is longer than the limit of {limit:,} symbols")
    expression = parser.parse(tokens)
    node = Node(None, (expression,)) if isinstance(expression, str) else expression
    return parser.name(name), node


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
