"""Rewrite expressions of any length into nodes of at most two or three operands.

No arithmetic is done here: `2 * 3` becomes two leaves and a product, for the model to solve.
"""

from typing import NamedTuple

from keras_lss.circuits.circuit import ADD, MUL, SUB
from keras_lss.errors import InputError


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
