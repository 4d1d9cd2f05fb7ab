"""Trees and short loops in the graph of a PEPS's bonds."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import TypeAlias

Tree: TypeAlias = dict[int, int | None]
"""Each site with its parent, which comes before it."""
_LONGER = 1.25
"""The loops of a site are those up to this much longer than its shortest."""


class Graph:
    def __init__(self, near: Mapping[int, Sequence[int]]) -> None:
        self._near = near
        self.component_of: dict[int, tuple[int, ...]] = {}
        for site in near:
            if site not in self.component_of:
                sites = tuple(self.grown({site: None}))
                self.component_of.update(dict.fromkeys(sites, sites))
        self._loops, self._paths = (
            lru_cache(None)(self._loops_at),
            lru_cache(256)(lambda root: self.grown({root: None})),
        )

    def near(self, site: int) -> Sequence[int]:
        return self._near.get(site, ())

    def has_loops(self, sites: Iterable[int]) -> bool:
        """Among some connected sites."""
        own = set(sites)
        return sum(other in own for site in own for other in self.near(site)) >= 2 * len(own)

    def grown(
        self,
        tree: Tree,
        within: frozenset[int] | None = None,
        without: int | None = None,
        goal: int | None = None,
    ) -> Tree:
        """By shortest paths."""
        tree, queue = dict(tree), deque(tree)
        while queue and goal not in tree:
            for other in self.near(site := queue.popleft()):
                if other not in tree and other != without and (within is None or other in within):
                    tree[other] = site
                    queue.append(other)
        return tree

    def joining(self, sites: Sequence[int]) -> Tree:
        """A small tree that holds them, with the first as its root."""
        tree: Tree = {sites[0]: None}
        for site in sites[1:]:
            paths = self._paths(sites[0]) if len(tree) == 1 else self.grown(tree, goal=site)
            tree |= {one: paths[one] for one in reversed(_way(paths, site, tree))}
        return tree

    def _loops_at(self, site: int) -> list[frozenset[int]]:
        """The shortest through each two of its bonds."""
        loops = []
        for one, other in combinations(self.near(site), 2):
            if other in (paths := self.grown({one: None}, without=site, goal=other)):
                loops.append(frozenset((site, one, *_way(paths, other, {one: None}))))
        return loops

    def loops_at(self, site: int) -> list[frozenset[int]]:
        loops = self._loops(site)
        return [loop for loop in loops if len(loop) <= _LONGER * min(map(len, loops))]

    def around(self, site: int) -> frozenset[int]:
        """The sites of all its loops, and of its neighbours' short ones."""
        further = (loop for other in self.near(site) for loop in self.loops_at(other))
        return frozenset((site, *self.near(site))).union(*self._loops(site), *further)


def _way(paths: Tree, site: int | None, tree: Tree) -> list[int]:
    """From a site back to the tree."""
    way = []
    while site is not None and site not in tree:
        way.append(site)
        site = paths[site]
    return way
