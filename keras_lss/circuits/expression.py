"""Parse one side of an equation. A loop with its own stack, so no input overflows Python's."""

import re
from collections.abc import Sequence
from functools import reduce

from keras_lss.circuits.circuit import ADD, MUL, OPERATORS, SUB, Signature
from keras_lss.circuits.powers import take_exponents
from keras_lss.circuits.rewrite import Chain, Expression, Node, Rewriter
from keras_lss.errors import InputError

MAX_NESTING = 1_000

SIGNS = {"+": ADD, "-": SUB, "*": MUL}
MIXED = "the two spellings cannot be mixed"

_DECIMAL = re.compile(r"[0-9]*\.[0-9].*|[0-9]+\.|[0-9]+[eE][0-9]*")
_OTHER_NUMBER = re.compile(r"0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|[0-9]+(?:[_'’][0-9]+)+")
_UNSUPPORTED = {"/": "division", "÷": "division", "^": "a power or XOR", "%": "remainder"}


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
    """Reads the expressions of one circuit, in the authors' form or in algebra."""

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
        exponents: dict[int, int] = {}  # By the position of the last token of the base.
        if "**" in tokens:
            if self.authors_form:
                raise self._sign_among_words("**")
            tokens, exponents = take_exponents(tokens)

        for position, token in enumerate(tokens):
            if code is None and token != ")":
                code = self._operator(token)
            elif code is None:
                if not outer:
                    raise InputError("')' closes nothing")
                inner = self._raised(combine(chain), exponents.get(position))
                chain, before, negated = outer.pop()
                chain.append((before, self._signed(inner, negated)))
            elif token in ("+", "-"):
                if self.has_tables:
                    number = "".join(tokens[position : position + 2])
                    if token == "-" and number[1:].isdigit():
                        raise self._not_a_symbol(number)
                    raise self._sign_among_words(token)
                negative ^= token == "-"
            elif token == "(":
                if len(outer) == MAX_NESTING:
                    raise InputError(f"parentheses nest deeper than the limit of {MAX_NESTING:,}")
                outer.append((chain, code, negative))
                chain, code, negative = [], ADD, False
            else:
                chain.append((code, self._atom(token, negative, exponents.get(position))))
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
