"""A run of gates, as engines receive it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from flowsim.circuit.operations import Gate


class Block:
    """Gates with nothing between them.

    Make a Block once and apply it again with other values: engines keep its schedule in `derived`.
    """

    def __init__(self, gates: Iterable[Gate]) -> None:
        self.gates = tuple(gates)
        self.derived: dict[Any, Any] = {}

    @cached_property
    def inverse(self) -> "Block":
        return Block(gate._replace(inverse=not gate.inverse) for gate in reversed(self.gates))

    def __reduce__(self) -> tuple[Any, ...]:
        # What engines derived holds compiled code, which cannot leave the process.
        return Block, (self.gates,)
