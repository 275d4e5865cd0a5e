"""Order the nodes of a graph so that each comes after its operands, or find a cycle."""

from collections.abc import Iterable, Sequence

from keras_lss.errors import InputError

_NEW, _OPEN, _DONE = range(3)


class CycleError(InputError):
    """`nodes` are those of one cycle, each an operand of the next."""

    def __init__(self, message: str, nodes: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.nodes = nodes


def operands_first(operands: Sequence[Sequence[int]], names: Sequence[str]) -> list[int]:
    """Depth first, in linear time. A negative operand is none; `names` are for the error."""
    state, order = [_NEW] * len(operands), []
    pending = list(reversed(range(len(operands))))  # ~node closes a node.
    while pending:
        node = pending.pop()
        if node < 0:
            state[~node] = _DONE
            order.append(~node)
        elif state[node] == _NEW:
            state[node] = _OPEN
            pending.append(~node)
            pending += [part for part in operands[node] if part >= 0 and state[part] != _DONE]
        elif state[node] == _OPEN:
            path = [~entry for entry in pending if entry < 0]
            raise _cycle([node, *reversed(path[path.index(node) + 1 :])], names)
    return order


def _cycle(nodes: Iterable[int], names: Sequence[str]) -> CycleError:
    """Hidden nodes are left out, unless the cycle has no others."""
    nodes = list(nodes)
    nodes = [node for node in nodes if node < len(names)] or nodes
    shown = [names[node] if node < len(names) else f"node {node}" for node in nodes[:8]]
    return CycleError(f"a cycle: {' -> '.join([*shown, '…' if nodes[8:] else shown[0]])}", nodes)
