"""Read the exponents of `**`. An exponent counts factors, so it is never reduced."""

from collections.abc import Sequence

from keras_lss.errors import InputError

MAX_EXPONENT_DIGITS = 1_000

_BOUND = 10**MAX_EXPONENT_DIGITS
_TOO_LARGE = f"an exponent has more than the limit of {MAX_EXPONENT_DIGITS:,} digits"


def take_exponents(tokens: Sequence[str]) -> tuple[list[str], dict[int, int]]:
    """The other tokens, and each exponent by the position among them of its base's last one."""
    rest: list[str] = []
    exponents, position = {}, 0
    while position < len(tokens):
        tower = []
        while position < len(tokens) and tokens[position] == "**":
            if not rest or rest[-1] in ("+", "-", "*", "("):
                raise InputError("expected a name or an integer before '**'")
            number, position = _number(tokens, position + 1)
            tower.append(number)
        if tower:
            exponents[len(rest) - 1] = _from_the_right(tower)
        else:
            rest.append(tokens[position])
            position += 1
    return rest, exponents


def _number(tokens: Sequence[str], position: int) -> tuple[int, int]:
    """The number at `position`, bare or in parentheses, and the position after it."""
    match tokens[position : position + 3]:
        case ["(", digits, ")"]:
            position += 3
        case [digits, *_]:
            position += 1
        case _:
            digits = ""
    if not (digits.isdigit() and digits.isascii()):
        raise InputError("the exponent after '**' must be a whole number, 0 or more, in digits")
    if len(digits) > MAX_EXPONENT_DIGITS:
        raise InputError(_TOO_LARGE)
    return int(digits), position


def _from_the_right(tower: list[int]) -> int:
    """x**3**2 is x**9."""
    exponent = 1
    for number in reversed(tower):
        if (number.bit_length() - 1) * exponent > _BOUND.bit_length():
            raise InputError(_TOO_LARGE)
        exponent = number**exponent
        if exponent >= _BOUND:
            raise InputError(_TOO_LARGE)
    return exponent
