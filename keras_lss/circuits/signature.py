"""All that a parser or a network may know of a task: its symbols, operator words and arity."""

from dataclasses import dataclass

from keras_lss.circuits.circuit import MAX_OPERANDS, MODULUS


@dataclass(frozen=True)
class Signature:
    """`words` is `None` for arithmetic, whose operator codes are those of ADD, SUB and MUL."""

    modulus: int = MODULUS  # The number of symbols, which are 0 to modulus − 1.
    words: tuple[str, ...] | None = None  # A table task's operators; a code is a place here.
    max_operands: int = MAX_OPERANDS
    digest: str | None = None  # Of a table task's tables. Files carry it, to tell tasks apart.
