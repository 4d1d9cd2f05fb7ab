"""The account of one memory space, which every large buffer goes through."""

from dataclasses import dataclass
from typing import Self

from flowsim.codes import Code
from flowsim.errors import BudgetError
from flowsim.records.plan import Space
from flowsim.records.text import format_bytes


class Ledger:
    """Refuses what would pass the limit, and records the peak. `reserved` stands for the runtime."""

    def __init__(
        self, space: Space, limit: int | None = None, workspace_limit: int | None = None, reserved: int = 0
    ) -> None:
        self.space = space
        self.limit = limit
        self.workspace_limit = workspace_limit
        self.held = self.peak = self.reserved = reserved
        self.scratch_held = 0

    def room(self, scratch: bool = False) -> int:
        """The largest claim that would be granted now."""
        room = 1 << 62 if self.limit is None else self.limit - self.held
        if scratch and self.workspace_limit is not None:
            return min(room, self.workspace_limit - self.scratch_held)
        return room

    def claim(self, name: str, size: int, scratch: bool = False) -> "Claim":
        """Count `size` bytes until the claim is released. Claim first, then allocate."""
        if size > self.room(scratch):
            key = "workspace" if size <= self.room() else f"{self.space}_memory"
            raise BudgetError.of(
                Code.MEMORY,
                f"{name} needs {format_bytes(size)} of {self.space} memory, "
                f"but only {format_bytes(max(self.room(scratch), 0))} is left",
                help=f"raise `budget.{key}`, or set `precision: single`",
            )
        self._count(size, scratch)
        return Claim(self, size, scratch)

    def _count(self, size: int, scratch: bool) -> None:
        self.held += size
        self.scratch_held += size * scratch
        self.peak = max(self.peak, self.held)


@dataclass
class Claim:
    """Bytes counted in a ledger. As a context manager, it lasts for the block."""

    ledger: Ledger
    size: int
    scratch: bool

    def release(self) -> None:
        self.ledger._count(-self.size, self.scratch)
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
