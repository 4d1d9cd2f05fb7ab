"""A path as matrix products, with the layout of every tensor, and the memory and time that they take."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from flowsim.methods.tensor_network.network import Legs, Structure
from flowsim.methods.tensor_network.search import Path

BLOCK = 1 << 15
"""The elements of a large tensor that a CPU transposes and multiplies while they are in its cache."""
_LEAST_COLUMNS, _LEAST_RUN = 64, 16
_NEVER = 1 << 30


class Operand(NamedTuple):
    number: int
    dims: tuple[int, ...]
    axes: tuple[int, ...]
    """The transposition, with the axis of rows first."""


class Step(NamedTuple):
    """For each index of `outer`: (batch, height, inner) times (batch, inner, columns)."""

    small: Operand
    big: Operand
    outer: tuple[int, ...]
    shared: tuple[bool, ...]
    """Which of `outer` the small tensor has too."""
    batch: int
    height: int
    inner: int
    columns: int

    @property
    def size(self) -> int:
        return math.prod(self.outer) * self.batch * self.height * self.columns


class Work(NamedTuple):
    """Of all slices."""

    multiplications: float
    elements: float
    """Read and written."""
    calls: float


class Schedule:
    """`absorbing` runs once. `steps` run for each slice, on the tensors of `core` with its indices fixed."""

    def __init__(self, structure: Structure, path: Path, in_blocks: bool) -> None:
        self.structure, self.sliced, self._in_blocks = structure, path.sliced, in_blocks
        absorbed, core = structure.absorbed
        self._layouts, self.options = list(structure.legs), [float(one) for one in structure.options]
        numbers = [*core, *range(first := len(structure.legs) + len(absorbed), first + len(path.pairs))]
        pairs = [(numbers[one], numbers[other]) for one, other in path.pairs]
        self._uses = _uses(structure.legs, [*absorbed, *pairs])
        self._holders = Counter(leg for legs in (*structure.legs, structure.output) for leg in legs)
        self.absorbing = [self._step(*pair) for pair in absorbed]
        self.core = {number: self._layouts[number] for number in core}
        for number, legs in self.core.items():
            self._layouts[number] = tuple(leg for leg in legs if leg not in path.sliced)
        self.steps = [self._step(*pair) for pair in pairs]
        self.result = self._operand(len(self._layouts) - 1, structure.output)
        self.sizes = list(map(structure.size, self._layouts))
        self.slices = structure.size(path.sliced)
        del self._layouts, self._uses, self._holders

    @property
    def width(self) -> int:
        """Of its largest product, in bits."""
        return (max((step.size for step in (*self.absorbing, *self.steps)), default=1) - 1).bit_length()

    def _numbered(self) -> Iterator[tuple[int, Step]]:
        return enumerate((*self.absorbing, *self.steps), len(self.structure.legs))

    def peak(self, rows: int, threads: int) -> int:
        """In elements. The tensors that absorbing leaves are held throughout, beside their slices."""
        counts = [min(options, rows) for options in self.options]
        held = [count * size for count, size in zip(counts, self.sizes, strict=True)]
        kept = sum(counts[number] * self.structure.size(legs) for number, legs in self.core.items())
        most = live = kept + 2 * sum(held[: len(self.structure.legs)])
        for number, step in self._numbered():
            small, big = step.small.number, step.big.number
            if step.outer:
                copies = held[small] + threads * 2 * BLOCK
            elif counts[small] > 1 and counts[big] > 1:
                copies = 2 * counts[number] * (self.sizes[small] + self.sizes[big])
            else:
                copies = held[small] + held[big]
            most = max(most, live + held[number] + copies)
            live += held[number] - held[small] - held[big]
        choices = sum(options > 1 for options in self.structure.options) + 4
        return int(most + rows * (choices + 8 * self.sizes[-1]))

    def work(self, rows: int) -> Work:
        multiplications = elements = calls = 0.0
        for number, step in self._numbered():
            turns = 1 if number < len(self.options) - len(self.steps) else self.slices
            count = turns * min(self.options[number], rows)
            read = self.sizes[step.big.number] + self.sizes[step.small.number]
            multiplications += count * step.size * step.inner
            elements += count * (step.size + read * (1 if step.outer else 2))
            calls += count * math.prod(step.outer) / 2 if step.outer else turns * (1 + (count > turns))
        return Work(multiplications, elements, calls)

    def _operand(self, number: int, legs: Sequence[int]) -> Operand:
        layout = self._layouts[number]
        return Operand(number, self._dims(layout), (0, *(layout.index(leg) + 1 for leg in legs)))

    def _dims(self, legs: Sequence[int]) -> tuple[int, ...]:
        return tuple(self.structure.sizes[leg] for leg in legs)

    def _step(self, small: int, big: int) -> Step:
        """A block holds the indices that are summed, and those that lie closest in memory."""
        size, layouts = self.structure.size, self._layouts
        if size(layouts[small]) > size(layouts[big]):
            small, big = big, small
        few, many = layouts[small], layouts[big]
        self._holders.subtract(both := set(few).intersection(many))
        inner = [leg for leg in many if leg in both and self._holders[leg] == 1]
        rest, outer = [leg for leg in many if leg not in inner], []
        own = self._by_next_use([leg for leg in few if leg not in both])
        if self._in_blocks and size(inner) * _LEAST_COLUMNS <= BLOCK and size(many) * size(own) > 4 * BLOCK:
            while size(rest) * max(size(inner), min(size(own), BLOCK // _LEAST_COLUMNS)) > BLOCK:
                outer.append(rest.pop(0))
        batch, columns = ([leg for leg in rest if (leg in both) == is_shared] for is_shared in (True, False))
        run = next((place for place, leg in enumerate(reversed(many)) if leg not in columns), len(many))
        if size(many[len(many) - run :]) < _LEAST_RUN:
            columns = self._by_next_use(columns)
        step = Step(
            self._operand(small, [*(leg for leg in outer if leg in both), *batch, *own, *inner]),
            self._operand(big, [*outer, *batch, *inner, *columns]),
            self._dims(outer),
            tuple(leg in both for leg in outer),
            *map(size, (batch, own, inner, columns)),
        )
        layouts.append((*outer, *batch, *own, *columns))
        self.options.append(min(self.options[small] * self.options[big], 1e18))
        return step

    def _by_next_use(self, legs: list[int]) -> list[int]:
        """Those that are needed last lie closest in memory, so that later copies move long runs."""
        now = len(self._layouts)
        return sorted(legs, key=lambda leg: (uses := self._uses[leg])[bisect_right(uses, now)])


def _uses(leaves: Sequence[Legs], pairs: Sequence[tuple[int, int]]) -> dict[int, list[int]]:
    """For each index, the products whose factors both have it, and then a number past them all."""
    uses, tensors = defaultdict[int, list[int]](list), dict(enumerate(map(set, leaves)))
    for number, pair in enumerate(pairs, len(leaves)):
        few, many = sorted(map(tensors.pop, pair), key=len)
        for leg in few & many:
            uses[leg].append(number)
        many |= few
        tensors[number] = many
    return defaultdict(lambda: [_NEVER], {leg: [*own, _NEVER] for leg, own in uses.items()})


schedule_of = lru_cache(256)(Schedule)
