"""Finds a path: orders of elimination first, then rounds of cotengra's annealing, and then slices.

Every round is seeded, and the search counts modelled seconds and no clock. So a path depends only on the
structure and the options. Each round's result is kept in the kernel cache.
"""

import heapq
import json
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from importlib.metadata import version
from itertools import count
from typing import Any, NamedTuple

from flowsim.circuit.bits import mask_of
from flowsim.devices.cache import KernelCache, digest
from flowsim.methods.tensor_network.network import Structure

WIDEST = 62
_ORDERS = 1, 3, 12
"""In each of the first rounds."""
_SWEEPS, _LONGEST_SWEEPS = 10, 80
_ORDER_SECONDS, _MOVE_SECONDS, _RECONFIGURING_SECONDS = 1.3e-4, 8e-6, 0.5
"""For each index of an order, each move of annealing, and each round."""
_COST_SECONDS = {False: 8e-11, True: 3e-13}
"""For a unit of `Path.cost`, on a CPU and on a GPU."""
_PATIENCE, _STALLED = 2.0, 0.95
"""A search goes on for up to so many contractions' time, while three rounds cut the cost to this share."""
_MOST_GAINS = 1e6, 1e4, 300, 30, 10
"""By what factor the rest of a search may still cut the cost, after each of the first rounds."""
_ROWS, _MOST_ROWS = -1, 64
_LONG_SECONDS, _SLICE_SECONDS, _ENOUGH_SLICES = 20.0, 2.0, 64
_REVISION = "1"
_cotengra = lru_cache(partial(version, "cotengra"))


class Path(NamedTuple):
    pairs: tuple[tuple[int, int], ...]
    """Over the tensors that absorbing leaves, numbered from 0, and then over the products as they arise."""
    sliced: tuple[int, ...]
    cost: float
    """Multiplications, and 64 for each element written. Infinite if no order stays within WIDEST."""

    def seconds(self, on_gpu: bool) -> float:
        return self.cost * _COST_SECONDS[on_gpu]


class Problem(NamedTuple):
    structure: Structure
    rows: int

    @classmethod
    def of(cls, structure: Structure, rows: int) -> "Problem":
        return cls(structure, min(1 << (rows - 1).bit_length(), _MOST_ROWS))

    @property
    def inputs(self) -> list[tuple[int, ...]]:
        """Rows count as one more index, which the tensors that they vary share."""
        core = self.structure.absorbed[1].values()
        return [(*sorted(legs), *[_ROWS] * (is_varied and self.rows > 1)) for legs, is_varied in core]

    def tree(self, **path: Any) -> Any:
        from cotengra import ContractionTree

        inputs, sizes = self.inputs, dict(enumerate(self.structure.sizes)) | {_ROWS: self.rows}
        output = (*self.structure.output, *[_ROWS] * any(_ROWS in legs for legs in inputs))
        return ContractionTree.from_path(inputs, output, sizes, autocomplete=True, optimize="greedy", **path)

    def round_seconds(self, number: int) -> float:
        core = self.structure.absorbed[1].values()
        if number < len(_ORDERS):
            return _ORDERS[number] * _ORDER_SECONDS * len(frozenset().union(*(legs for legs, _ in core)))
        return len(core) * _sweeps(number) ** 2 * _MOVE_SECONDS + _RECONFIGURING_SECONDS


def searched(problem: Problem, seconds: float, on_gpu: bool, longest: float = math.inf) -> tuple[Path, float]:
    """The best path, and the seconds spent. It gives up once no path could run within `longest`."""
    paths, spent = [_after(problem, 0)], problem.round_seconds(0)
    for number in count(1):
        own, running = problem.round_seconds(number), paths[-1].seconds(on_gpu)
        has_stalled = number > len(_ORDERS) + 3 and paths[-1].cost > _STALLED * paths[-4].cost
        is_hopeless = running > longest * _MOST_GAINS[min(number, len(_MOST_GAINS)) - 1]
        if has_stalled or is_hopeless or spent + own > min(seconds, _PATIENCE * running):
            break
        if running == math.inf and number >= len(_ORDERS):
            break
        paths.append(_after(problem, number))
        spent += own
    return paths[-1], spent


@lru_cache(1024)
def sliced(problem: Problem, path: Path, width: int, on_gpu: bool) -> Path:
    """Down to the width. A long contraction gets more slices where they cost little, to resume from."""
    seconds = path.seconds(on_gpu)
    wanted = min(_ENOUGH_SLICES, seconds / _SLICE_SECONDS) if seconds > _LONG_SECONDS else 1
    if path.cost <= 1 << width and wanted == 1:
        return path

    def work() -> Path:
        tree = problem.tree(ssa_path=path.pairs)
        largest = max(1 << width, 2 * problem.rows * problem.structure.size(problem.structure.output))
        while (size := tree.max_size()) > largest or tree.nslices < wanted:
            goal = max(size // 2, 1) if size < 16 * largest else size // 8
            how = {"target_size": goal} if size > largest else {"target_slices": 2}
            cut = tree.slice(**how, allow_outer=False, max_repeats=8, minimize="combo", seed=0)
            cut.subtree_reconfigure_(minimize="combo", maxiter=40, seed=0)
            if cut.nslices == tree.nslices or (
                size <= largest and cut.combo_cost() > 1.1 * tree.combo_cost()
            ):
                break
            tree = cut
        return _path_of(tree)

    return _cached(problem, (path, width, wanted), work)


def _sweeps(number: int) -> int:
    return min(_SWEEPS + 5 * (number - len(_ORDERS)), _LONGEST_SWEEPS)


@lru_cache(4096)
def _after(problem: Problem, number: int) -> Path:
    """The best path of the rounds up to this one."""
    if len(problem.structure.absorbed[1]) < 3:
        pairs = ((0, 1),) * (len(problem.structure.absorbed[1]) - 1)
        return Path(
            pairs,
            (),
            65.0 * problem.structure.size({leg for legs in problem.inputs for leg in legs if leg != _ROWS}),
        )
    best = _after(problem, number - 1) if number else Path((), (), math.inf)

    def work() -> Path:
        if number < len(_ORDERS):
            orders = (_least_fill(problem, f"{number}/{turn}") for turn in range(_ORDERS[number]))
            order = min(filter(None, (*orders, None if number else _in_time(problem))), default=None)
            found = _path_of(problem.tree(edge_path=order[1])) if order else best
        else:
            tree, sweeps = problem.tree(ssa_path=best.pairs), _sweeps(number)
            start = 0.15 if number % 2 else 0.5
            tree.simulated_anneal_(0.02, start, sweeps, sweeps, minimize="combo", seed=number)
            found = _path_of(tree.subtree_reconfigure_(minimize="combo", maxiter=100, seed=number))
        return min(best, found, key=lambda path: path.cost)

    return _cached(problem, number, work) if problem.round_seconds(number) > 0.02 else work()


def _cached(problem: Problem, what: object, work: Callable[[], Path]) -> Path:
    cache = KernelCache()
    key = digest("path", _REVISION, _cotengra(), problem.structure.digest, repr((problem.rows, what)))
    if (text := cache.read(key)) is None:
        cache.write(key, text := json.dumps(work()).encode())
    pairs, cuts, cost = json.loads(text)
    return Path(tuple(map(tuple, pairs)), tuple(cuts), cost)


def _path_of(tree: Any) -> Path:
    return Path(tuple(map(tuple, tree.get_ssa_path())), tuple(tree.sliced_inds), float(tree.combo_cost(64)))


def _in_time(problem: Problem) -> tuple[int, list[int]] | None:
    """The order of a state vector, which suits a deep and narrow circuit."""
    structure, live, order, cost = problem.structure, set[int](), [], 0
    last = {leg: number for number, legs in enumerate(structure.legs) for leg in legs}
    kept = (
        frozenset().union(*(legs for legs, _ in structure.absorbed[1].values())).difference(structure.output)
    )
    for number, legs in enumerate(structure.legs):
        live.update(legs)
        if len(live) > WIDEST:
            return None
        ended = [leg for leg in legs if last[leg] == number and leg not in structure.output]
        order += (summed := [leg for leg in ended if leg in kept])
        cost += structure.size(live) * len(summed)
        live.difference_update(ended)
    return cost, order


def _least_fill(problem: Problem, seed: str) -> tuple[int, list[int]] | None:
    """A cost and an order that sums first over the indices that join the fewest others anew.

    Where gates share indices, this is quicker and far better than cotengra's greedy choice of pairs.
    """
    rng, structure, near = random.Random(seed), problem.structure, defaultdict[int, set[int]](set)
    for legs, _ in structure.absorbed[1].values():
        for leg in legs:
            near[leg] |= legs
    scores, masks = dict[int, float](), {leg: mask_of(own) for leg, own in near.items()}

    def scored(legs: set[int]) -> Iterator[tuple[float, int]]:
        for leg in sorted(legs.difference(structure.output)):
            own = near[leg]
            shared = map(int.bit_count, map(masks[leg].__and__, map(masks.__getitem__, own)))
            fill = len(own) ** 2 - sum(shared) if len(own) <= WIDEST else 1e9
            scores[leg] = fill + 3 * rng.random()
            yield scores[leg], leg

    queue, order, cost = sorted(scored(set(near))), [], 0
    while queue:
        score, leg = heapq.heappop(queue)
        if scores.get(leg) != score:
            continue
        if (size := structure.size(joined := near.pop(leg))) > 1 << WIDEST:
            return None
        del scores[leg]
        order.append(leg)
        cost += size
        for other in joined - {leg}:
            near[other] |= joined
            near[other].remove(leg)
            masks[other] = (masks[other] | masks[leg]) ^ 1 << leg
        for entry in scored(joined - {leg}):
            heapq.heappush(queue, entry)
    return cost, order
