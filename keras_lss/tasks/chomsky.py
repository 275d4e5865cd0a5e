"""The 15 tasks of Delétang et al., "Neural Networks and the Chomsky Hierarchy" (arXiv 2207.02098).

Each draws an input of length n, in their format, and works out its answer. Test examples have
uniform symbols, as theirs do. In half of the training examples some symbols are made commoner than
others, so that a short input shows the long runs that a long one has. Where a length is too short
for a task, the suite draws a placeholder, and so do we.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import isqrt
from operator import add, mul
from typing import NamedTuple

import numpy as np

from keras_lss.errors import InputError
from keras_lss.tasks.base import ABSENT, Array, CheckedSolution, Ending, Ints, Solution
from keras_lss.tasks.task import Pair, Task

Symbols = list[int]
Pick = Callable[[int, int], Symbols]  # From the number of choices and a count to that many picks.

_WRONG = "the model's answer is wrong"
_END = 2  # It follows a stack, or a number.


class Problem(NamedTuple):
    input_symbols: int
    symbols: int
    answer: Callable[[Symbols], Sequence[int]]
    answer_length: Callable[[Array], Array] = lambda n: 1
    draw: Callable[[np.random.Generator, Pick, int], Symbols] | None = None  # Or any n symbols.


def _flat_expression(rng: np.random.Generator, pick: Pick, n: int) -> Symbols:
    x = pick(5, n - 1 + n % 2)
    x[1::2] = [5 + operator for operator in pick(3, len(x) // 2)]
    return x


def _nested(rng: np.random.Generator, n: int, operators: str) -> str:
    if n < 5:
        return ("{}", "-{}", "({})", "(-{})")[n - 1].format(rng.integers(5))
    left = int(rng.integers(1, n - 3))
    operator = operators[rng.integers(len(operators))]
    return f"({_nested(rng, left, operators)}{operator}{_nested(rng, n - 3 - left, operators)})"


_BRACKETS, _EQUATION = "01234+-*()", "01234+-()x="


def _evaluated(x: Symbols, alphabet: str = _BRACKETS) -> int:
    """Mod 5, with the usual precedence. A minus sign that follows no number negates."""
    text = re.sub(r"(?<![\d)])-", "4*", "".join(alphabet[symbol] for symbol in x))
    outer, total, term = [], 0, 1
    for character in text:
        if character.isdigit():
            term = term * int(character) % 5
        elif character == "(":
            outer.append((total, term))
            total, term = 0, 1
        elif character == ")":
            inside, (total, term) = total + term, outer.pop()
            term = term * inside % 5
        elif character in "+-":
            total, term = total + term, -1 if character == "-" else 1
    return (total + term) % 5


def _bracketed(rng: np.random.Generator, pick: Pick, n: int) -> Symbols:
    return [_BRACKETS.index(character) for character in _nested(rng, n, "+-*")]


def _equation(rng: np.random.Generator, pick: Pick, n: int) -> Symbols:
    if n < 3:
        return [0] * n
    x = [_EQUATION.index(character) for character in _nested(rng, n - 2, "+-")]
    value, start = _evaluated(x, _EQUATION), rng.integers(len(x))
    x[next(i % len(x) for i in range(start, 2 * len(x)) if x[i % len(x)] < 5)] = 9
    return [*x, 10, value]


def _unknown(x: Symbols) -> Symbols:
    if len(x) < 3:
        return [0]
    tried = ([guess if symbol == 9 else symbol for symbol in x[:-2]] for guess in range(5))
    return [[_evaluated(each, _EQUATION) for each in tried].index(x[-1])]


def _stack_and_actions(rng: np.random.Generator, pick: Pick, n: int) -> Symbols:
    height = int(rng.integers(1, max(n, 2)))
    return pick(2, height) + [2 + action for action in pick(3, n - height)]


def _final_stack(x: Symbols) -> Symbols:
    stack: Symbols = []
    for symbol in x:
        if symbol == 2:
            del stack[-1:]
        else:
            stack.append(symbol % 3)
    return _ended(stack[::-1], len(x) + 1)


def _with_a_gap(rng: np.random.Generator, pick: Pick, n: int) -> Symbols:
    if n == 1:
        return [1]
    x = 2 * pick(2, n // 2)
    x[rng.integers(len(x))] = 2
    return x + [3] * (n > len(x))


def _missing(x: Symbols) -> Symbols:
    half = len(x) // 2
    return [x[(x.index(2) + half) % (2 * half)]] if half else [1]


def _two_numbers(rng: np.random.Generator, pick: Pick, n: int) -> Symbols:
    if n < 3:
        return [*map(int, f"{rng.integers(2**n - 1):0{n}b}"[::-1])]
    first = int(rng.integers(1, n - 1))
    numbers = pick(2, first), pick(2, n - 1 - first)
    for bits in (bits for bits in numbers if not any(bits)):
        bits[rng.integers(len(bits))] = 1
    return [*numbers[0], _END, *numbers[1]]


def _result(operation: Callable[[int, int], int], extra: int, x: Symbols) -> Symbols:
    numbers = [int(bits, 2) for bits in "".join(map(str, x[::-1])).split(str(_END))]
    if len(x) < 3 and operation is mul:
        return _ended([0] * (len(x) - 1), len(x))
    return _ended([*map(int, f"{reduce(operation, numbers):b}"[::-1])], len(x) + extra)


def _root(x: Symbols) -> Symbols:
    return [*map(int, f"{isqrt(int(''.join(map(str, x)), 2)):0{(len(x) + 1) // 2}b}")]


def _ended(symbols: Symbols, length: int) -> Symbols:
    return [*symbols, _END, *[ABSENT] * length][:length]


PROBLEMS = {
    "even_pairs": Problem(2, 2, lambda x: [x[0] ^ x[-1]]),
    "parity_check": Problem(2, 2, lambda x: [sum(x) % 2]),
    "cycle_navigation": Problem(3, 5, lambda x: [(sum(x) - len(x)) % 5]),
    "modular_arithmetic": Problem(8, 5, lambda x: [_evaluated(x)], draw=_flat_expression),
    "stack_manipulation": Problem(5, 3, _final_stack, lambda n: n + 1, _stack_and_actions),
    "reverse_string": Problem(2, 2, lambda x: x[::-1], lambda n: n),
    "modular_arithmetic_brackets": Problem(10, 5, lambda x: [_evaluated(x)], draw=_bracketed),
    "solve_equation": Problem(11, 5, _unknown, draw=_equation),
    "duplicate_string": Problem(2, 2, lambda x: 2 * x, lambda n: 2 * n),
    "missing_duplicate_string": Problem(4, 2, _missing, draw=_with_a_gap),
    "odds_first": Problem(2, 2, lambda x: x[1::2] + x[::2], lambda n: n),
    "binary_addition": Problem(3, 3, partial(_result, add, 1), lambda n: n + 1, _two_numbers),
    "binary_multiplication": Problem(3, 3, partial(_result, mul, 0), lambda n: n, _two_numbers),
    "compute_sqrt": Problem(2, 2, _root, lambda n: (n + 1) // 2),
    "bucket_sort": Problem(5, 5, sorted, lambda n: n),
}

# For the tasks in which not every string means something: a pattern for the input, with its
# symbols as hexadecimal digits, and that pattern in words.
_NUMBERS = "[01]+2[01]+|[01]{1,2}", "two binary numbers, with a 2 between them"
_FORMS = {
    "modular_arithmetic": ("[0-4]([5-7][0-4])*", "digits, with one operator between each two"),
    "modular_arithmetic_brackets": (
        "[68]*[0-4]9*([5-7][68]*[0-4]9*)*",
        "an expression whose brackets match",
    ),
    "solve_equation": (
        "(?=[^9]*9[^9]*$)[67]*[0-49]8*([56][67]*[0-49]8*)*a[0-4]|00?",
        "an expression with one x, whose brackets match, and then = and a digit",
    ),
    "stack_manipulation": ("[01]*[2-4]*", "a stack of bits, and then actions"),
    "missing_duplicate_string": (
        "[01]*2[01]*3?|1",
        "bits twice over, with one of them replaced by 2, and a last 3 if the length is odd",
    ),
    "binary_addition": _NUMBERS,
    "binary_multiplication": _NUMBERS,
}
_OPENING_BRACKET = {"modular_arithmetic_brackets": 8, "solve_equation": 7}  # The next one closes.


class Chomsky(Task):
    def __init__(self, name: str, skewed: float = 0.5) -> None:
        """`skewed` is the share of training examples whose symbols are not uniform."""
        if name not in PROBLEMS:
            raise InputError(f"name is one of {', '.join(PROBLEMS)}, not {name!r}")
        self.name, self.problem, self.skewed = name, PROBLEMS[name], skewed
        self.input_symbols, self.symbols = self.problem[:2]
        self.end_symbol = _END if self.symbols == 3 else None

    def answer_length(self, length: Array) -> Array:
        return self.problem.answer_length(length)

    def draw(self, rng: np.random.Generator, size: int, count: int, skewed: float = 0.0) -> Pair:
        def pick(is_skewed: bool, choices: int, count: int) -> Symbols:
            chances = rng.dirichlet(np.ones(choices)) if is_skewed else np.ones(choices) / choices
            return np.searchsorted(chances.cumsum()[:-1], rng.random(count)).tolist()

        draw = self.problem.draw or (lambda rng, pick, n: pick(self.input_symbols, n))
        x = [draw(rng, partial(pick, odd), size) for odd in rng.random(count) < skewed]
        return np.array(x), np.array([self.problem.answer(each) for each in x])

    def draw_for_training(self, rng: np.random.Generator, size: int, count: int) -> Pair:
        return self.draw(rng, size, count, self.skewed)

    def check(self, x: Ints) -> None:
        pattern, expected = _FORMS.get(self.name, (".*", ""))
        fits = bool(re.fullmatch(pattern, "".join(f"{symbol:x}" for symbol in x.tolist())))
        if opening := _OPENING_BRACKET.get(self.name):
            depths = np.cumsum(x == opening) - np.cumsum(x == opening + 1)
            fits = fits and depths.min() >= 0 and depths[-1] == 0
        if fits and self.name == "missing_duplicate_string" and len(x) > 1:
            first, second = x[: len(x) // 2 * 2].reshape(2, -1)
            fits = (first != second).sum() == 1 and (x[-1] == 3) == len(x) % 2
        if not fits:
            raise InputError(f"x means nothing for {self.name}, which takes {expected}")

    def solution(self, x: Ints, ending: Ending) -> Solution:
        """The exact answer labels the finished one, and changes nothing of it."""
        found = super().solution(x, ending)
        right = np.array(self.problem.answer(x.tolist()))
        if not found.converged or self.is_right(x, right, found.values):
            return found
        return CheckedSolution(found.values, found.iterations, False, problem=_WRONG)
