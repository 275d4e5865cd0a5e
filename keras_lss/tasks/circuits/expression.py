"""Parse one side of an equation, and rewrite it into nodes of at most two or three operands.

No arithmetic is done here: `2 * 3` becomes two leaves and a product, for the model to solve.
"""

import re
from collections import deque
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple

from keras_lss.errors import InputError
from keras_lss.tasks.circuits.circuit import ADD, MUL, OPERATORS, SUB, Signature

MAX_NESTING = 1_000
MAX_EXPONENT_DIGITS = 1_000

SIGNS = {"+": ADD, "-": SUB, "*": MUL}
MIXED = "the two spellings cannot be mixed"

_DECIMAL = re.compile(r"[0-9]*\.[0-9].*|[0-9]+\.|[0-9]+[eE][0-9]*")
_OTHER_NUMBER = re.compile(r"0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|[0-9]+(?:[_'’][0-9]+)+")
_UNSUPPORTED = {"/": "division", "÷": "division", "^": "a power or XOR", "%": "remainder"}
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
    if token in _UNSUPPORTED:
        return InputError(f"{token!r} ({_UNSUPPORTED[token]}) is not supported; use +, -, * and **")
    if _DECIMAL.fullmatch(token):
        return InputError(f"{quote(token)} is a decimal; values must be integers")
    if _OTHER_NUMBER.fullmatch(token):
        return InputError(f"{quote(token)} is not a plain integer; use decimal digits alone")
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
            raise self._sign_among_words("**")

        unread = deque(tokens)
        while unread:
            token = unread.popleft()
            if code is None and token != ")":
                code = self._operator(token)
            elif code is None:
                if not outer:
                    raise InputError("')' closes nothing")
                inner = self._raised(combine(chain), _take_exponent(unread))
                chain, before, negated = outer.pop()
                chain.append((before, self._signed(inner, negated)))
            elif token in ("+", "-"):
                if self.has_tables:
                    if token == "-" and unread and unread[0].isdigit():
                        raise self._not_a_symbol(token + unread[0])
                    raise self._sign_among_words(token)
                negative ^= token == "-"
            elif token == "**":
                raise InputError("expected a name or an integer before '**'")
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
            raise self._not_a_symbol(token)
        if exponent is not None:  # −2**2 is −(2**2).
            return self._signed(self._raised(Node(value), exponent), negative)
        return Node(-value % self.modulus if negative else value)

    def _raised(self, base: Expression, exponent: int | None) -> Expression:
        return base if exponent is None else self.rewriter.power(base, exponent)

    def _signed(self, expression: Expression, negative: bool) -> Expression:
        if negative and self.authors_form:
            raise self._sign_among_words("-")
        return self.rewriter.negate(expression) if negative else expression

    def _operator(self, token: str) -> int:
        word = token.upper()
        if self.authors_form and word in self.codes:
            return self.codes[word]
        if token in SIGNS and not self.authors_form:
            return SIGNS[token]
        if token in SIGNS or (self.has_tables and token in {*_UNSUPPORTED, "&", "|"}):
            raise self._sign_among_words(token)
        if word in self.codes:
            raise InputError(f"the operator word {token!r} is in algebra; {MIXED}")
        if self.authors_form and token.isidentifier():
            raise InputError(
                f"expected an operator, found {quote(token)}; "
                f"this task's operators are {', '.join(self.words)}"
            )
        if token == "(":
            raise InputError("expected an operator before '('; there are no function calls")
        raise unexpected(token, "an operator")

    def _sign_among_words(self, sign: str) -> InputError:
        if self.has_tables:
            return InputError(
                f"the sign {sign!r} has no meaning in this task, "
                f"whose operators are the words {', '.join(self.words)}"
            )
        return InputError(f"the operator sign {sign!r} is in the authors' form; {MIXED}")

    def _not_a_symbol(self, number: str) -> InputError:
        return InputError(
            f"{quote(number)} is not a symbol of this task, which has 0 to {self.modulus - 1}"
        )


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
