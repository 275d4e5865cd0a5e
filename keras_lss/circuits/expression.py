"""Parse one side of an equation. A loop with its own stack, so no input overflows Python's."""

import re
from collections.abc import Sequence
from functools import reduce

from keras_lss.circuits.circuit import ADD, MUL, OPERATORS, SUB
from keras_lss.circuits.rewrite import Chain, Expression, Node, Rewriter
from keras_lss.errors import InputError

MAX_NESTING = 1_000

SIGNS = {"+": ADD, "-": SUB, "*": MUL}
WORDS: dict[str, int] = {word: code for code, word in enumerate(OPERATORS)}
MIXED = "the two spellings cannot be mixed"

_DECIMAL = re.compile(r"[0-9]*\.[0-9].*|[0-9]+\.|[0-9]+[eE][0-9]*")
_UNSUPPORTED = {"/": "division", "÷": "division", "**": "a power", "^": "a power", "%": "remainder"}


def quote(token: str) -> str:
    return repr(token if len(token) <= 40 else token[:40] + "…")


def unexpected(token: str, expected: str) -> InputError:
    if token in _UNSUPPORTED:
        return InputError(f"{token!r} ({_UNSUPPORTED[token]}) is not supported; use +, - and *")
    if _DECIMAL.fullmatch(token):
        return InputError(f"{quote(token)} is a decimal; values must be integers")
    return InputError(f"expected {expected}, found {quote(token)}")


class ExpressionParser:
    """Reads the expressions of one circuit, in the authors' form or in algebra."""

    def __init__(self, authors_form: bool, modulus: int) -> None:
        self.authors_form = authors_form
        self.modulus = modulus
        self.rewriter = Rewriter()
        self.names_used: list[str] = []  # By the expression parsed last.

    def parse(self, tokens: Sequence[str]) -> Expression:
        combine = self.rewriter.left_to_right if self.authors_form else self.rewriter.by_precedence
        outer: list[tuple[Chain, int, bool]] = []  # One entry for each open parenthesis.
        chain: Chain = []
        code: int | None = ADD  # The operator that waits for its operand, if any.
        negative = False
        self.names_used = []

        for token in tokens:
            if code is None and token != ")":
                code = self._operator(token)
            elif code is None:
                if not outer:
                    raise InputError("')' closes nothing")
                inner = combine(chain)
                chain, before, negated = outer.pop()
                chain.append((before, self._signed(inner, negated)))
            elif token in ("+", "-"):
                negative ^= token == "-"
            elif token == "(":
                if len(outer) == MAX_NESTING:
                    raise InputError(f"parentheses nest deeper than the limit of {MAX_NESTING:,}")
                outer.append((chain, code, negative))
                chain, code, negative = [], ADD, False
            else:
                chain.append((code, self._atom(token, negative)))
                code, negative = None, False

        if code is not None:
            raise InputError(f"expected a name or an integer after {quote(tokens[-1])}")
        if outer:
            raise InputError("'(' is never closed")
        return combine(chain)

    def name(self, token: str, expected: str = "a name") -> str:
        if not token.isidentifier():
            raise unexpected(token, expected)
        if self.authors_form and token.upper() in WORDS:
            raise InputError(f"expected {expected}, found the operator word {token!r}")
        return token

    def _atom(self, token: str, negative: bool) -> Expression:
        if not (token.isdigit() and token.isascii()):
            self.names_used.append(self.name(token, "a name or an integer"))
            return self._signed(token, negative)
        # Digit by digit, since int() refuses very long numbers.
        value = reduce(lambda value, digit: (10 * value + int(digit)) % self.modulus, token, 0)
        return Node(-value % self.modulus if negative else value)

    def _signed(self, expression: Expression, negative: bool) -> Expression:
        if negative and self.authors_form:
            raise InputError(f"the operator sign '-' is in the authors' form; {MIXED}")
        return self.rewriter.negate(expression) if negative else expression

    def _operator(self, token: str) -> int:
        word = token.upper()
        if self.authors_form and token in SIGNS:
            raise InputError(f"the operator sign {token!r} is in the authors' form; {MIXED}")
        if not self.authors_form and word in WORDS:
            raise InputError(f"the operator word {token!r} is in algebra; {MIXED}")
        if token not in SIGNS and word not in WORDS:
            raise unexpected(token, "an operator")
        return WORDS[word] if self.authors_form else SIGNS[token]
