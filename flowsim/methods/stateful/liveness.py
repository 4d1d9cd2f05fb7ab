"""Which classical bits and variables can still change a result, at each step of a program.

Branches that differ only in the others may merge, and a density matrix need not branch to write them.
"""

from collections.abc import Hashable, Iterable, Mapping

from flowsim.circuit.expression import Bits, Expression, leaves
from flowsim.circuit.operations import Assign, Block, Gate, Measure, Snapshot, Store
from flowsim.methods.stateful.branch import Branch
from flowsim.methods.stateful.noise import NoisySegment
from flowsim.methods.stateful.program import Jump, Noisy, Program, Step

_MOST_BITS = 4096
"""Later bits always count as live, so that the tables stay linear in the program's length."""
_LATER_BITS = -1 << _MOST_BITS


class Liveness:
    """`observed` holds the bits that outputs read at each snapshot and, under None, at the end.

    `recorded` bits are kept shot by shot: they must be written rightly, but do not keep branches apart.
    """

    def __init__(
        self,
        program: Program,
        observed: Mapping[str | None, frozenset[int]],
        recorded: frozenset[int] = frozenset(),
    ) -> None:
        self._steps = program.steps
        names = sorted({step.name for step in program.steps if isinstance(step, Assign)})
        # In a mask, the variables come first and the bits after them.
        self._variables = {name: 1 << place for place, name in enumerate(names)}
        self._observed = {at: self._bit_mask(bits) for at, bits in observed.items()}
        self._recorded = recorded
        key = frozenset(observed.items()), recorded
        if key not in program.derived:
            program.derived[key] = self._solve()
        self._live = program.derived[key]

    def is_live(self, bit: int, step: int) -> bool:
        return bool(self._live_bits(step) >> bit & 1)

    def memory(self, branch: Branch) -> Hashable:
        """All that matters of a branch's classical memory."""
        live, bits = self._live[branch.step], self._live_bits(branch.step)
        return (
            branch.bits & bits,
            frozenset(item for item in branch.variables.items() if live & self._variables[item[0]]),
            frozenset(
                item for item in branch.sources.items() if bits >> item[0] & 1 or item[0] in self._recorded
            ),
            frozenset(item for item in branch.visits.items() if isinstance(item[0], str)),
        )

    def _live_bits(self, step: int) -> int:
        return self._live[step] >> len(self._variables) | _LATER_BITS

    def _solve(self) -> list[int]:
        live = [0] * len(self._steps) + [self._observed.get(None, 0)]
        while True:
            before = live.copy()
            for index, step in reversed(list(enumerate(self._steps))):
                after = live[index + 1] | live[step.target] if isinstance(step, Jump) else live[index + 1]
                live[index] = self._live_before(step, after)
            if live == before:
                return live

    def _live_before(self, step: Step, after: int) -> int:
        if isinstance(step, Measure):
            return after & ~self._bit_mask([step.bit])
        if isinstance(step, Assign):
            written = self._variables[step.name]
            return after & ~written | self._reads([step.value]) if after & written else after
        if isinstance(step, Store):
            written = self._bit_mask(step.bits)
            needed = after & written or any(bit in self._recorded or bit >= _MOST_BITS for bit in step.bits)
            return after & ~written | self._reads([step.value]) if needed else after
        if isinstance(step, Jump):
            return after | self._reads([step.condition])
        if isinstance(step, Snapshot):
            return after | self._observed.get(step.name, 0)
        if self._variables and isinstance(step, Block | Noisy | NoisySegment):
            gates = step.gates if isinstance(step, Block) else step.operations
            return after | self._reads(
                angle for one in gates if isinstance(one, Gate) for angle in one.params
            )
        return after

    def _reads(self, expressions: Iterable[Expression]) -> int:
        mask = 0
        for leaf in set().union(*map(leaves, expressions)):
            mask |= (
                self._bit_mask(leaf.indices) if isinstance(leaf, Bits) else self._variables.get(leaf.name, 0)
            )
        return mask

    def _bit_mask(self, bits: Iterable[int]) -> int:
        return sum(1 << bit for bit in set(bits) if bit < _MOST_BITS) << len(self._variables)
