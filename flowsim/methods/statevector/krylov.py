"""Exact evolution by Chebyshev's series, and ground states by Lanczos's method.

Both take only products with H and sums with real weights, which work on the buffers as plain reals.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from itertools import count, islice
from math import ceil, exp, log, sqrt
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.operations import Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.methods.stateful.hamiltonian import Hamiltonian, phase_angles
from flowsim.methods.statevector import marginals, sizes
from flowsim.methods.statevector.backend import REAL_TYPE
from flowsim.methods.statevector.store import Store
from flowsim.records.results import GroundStateSearch

if TYPE_CHECKING:
    from flowsim.methods.statevector.engine import VectorEngine, VectorState

DEFAULT_STEPS = 5000
_LONGEST_SERIES = 400.0
"""Half the spectrum's width times the time. A longer evolution is taken in several series."""
_CACHED_REALS = 1 << 15
_RESIDUAL = {"double": 1e-14, "single": 5e-7}
"""As a share of the Hamiltonian's norm."""
_UNEXPLAINED = {"double": 1e-7, "single": 1e-3}
"""The share of a random state's weight at the lowest energy that may lie outside the state found."""


class _Space(ExitStack):
    """Vectors that are laid out like one state. They are given back when it closes."""

    def __init__(self, engine: "VectorEngine", like: Store, hamiltonian: Hamiltonian) -> None:
        super().__init__()
        like.give_slots(range(like.qubits))
        self._engine, self._like, self._strings = engine, like, (*hamiltonian.strings, PauliString())
        self._coefficients, self._device = hamiltonian.coefficients, like.backend.device
        self._size = 1 << like.backend.tuning.window if self._device.gpu else _CACHED_REALS
        self.enter_context(like.windowed(0, sizes.krylov_chunks(self._device.threads)))

    def new(self) -> Store:
        store = self._engine.new_store(self._like.qubits, self._like.slots, 1)
        self.callback(self._engine.recycle, store)
        return store

    def multiply(self, product: Store, store: Store, scale: float, shift: float, unit: complex = 1) -> None:
        """product = unit scale (H - shift) store."""
        weights = scale * np.append(self._coefficients, -shift)
        self._engine.paulis.multiply(product, store, self._strings, weights, unit)

    def each(self, work: Callable[..., Any], *stores: Store) -> float:
        """Calls `work` on chunks that fit a cache, and adds up what it returns in a fixed order."""
        arrays = [store.used for store in stores]
        starts = range(0, len(arrays[0]), self._size)
        found: list[Any] = [0.0] * len(starts)

        def run(first: int, last: int) -> None:
            for at in range(first, last):
                found[at] = work(*(array[starts[at] : starts[at] + self._size] for array in arrays))

        if team := getattr(self._like.backend, "team", None):
            team.split(len(starts), team.threads if len(starts) > 8 else 1, run)
        else:
            run(0, len(starts))
        return float(sum(one for one in found if one is not None))

    def add(self, target: Store, scale: float, source: Store, other: Store | None = None) -> float:
        """target += scale source. Returns the new target's real product with `other`, if there is one."""

        def work(own: Any, added: Any, *partner: Any) -> Any:
            own += scale * added
            return (own * partner[0]).sum(dtype=np.float64) if partner else None

        return self.each(work, target, source, *filter(None, [other]))

    def product(self, first: Store, second: Store) -> float:
        return self.each(lambda one, other: (one * other).sum(dtype=np.float64), first, second)

    def assign(self, target: Store, scale: float, source: Store) -> None:
        def work(own: Any, other: Any) -> None:
            self._device.xp.multiply(other, scale, out=own)

        self.each(work, target, source)


def bessel_series(x: float, rounding: float) -> NDArray[np.float64]:
    """J_k(x) from k = 0, for as long as Kapteyn's bound on them passes `rounding`.

    >>> bessel_series(1.0, 1e-3).round(4).tolist()
    [0.7652, 0.4401, 0.1149, 0.0196, 0.0025, 0.0002]
    """

    def log_bound(order: int) -> float:
        root = sqrt(1 - (x / order) ** 2)
        return order * (log(x / order) + root - log(1 + root))

    length = next(order for order in count(int(x) + 2) if exp(log_bound(order)) < rounding)
    angles = np.linspace(0, 2 * np.pi, 4 * length + 32, endpoint=False)
    return np.asarray(np.fft.fft(np.exp(1j * x * np.sin(angles))).real[:length] / len(angles))


@lru_cache(8)
def _bounds(strings: tuple[PauliString, ...], coefficients: bytes, width: int) -> tuple[float, float]:
    return Hamiltonian(strings, np.frombuffer(coefficients)).bounds(width)


def evolving(
    engine: "VectorEngine",
    store: Store,
    hamiltonian: Hamiltonian,
    time: float,
    start: Any,
    series: list[Store],
) -> Iterator[tuple[float, int, int]]:
    """With v_k = (-i)^k T_k(H) v for the scaled H, the evolved state is the sum of 2 J_k v_k.

    Before each product it gives the share done, the part and k. To go on from there, `series` must hold what
    it then held.
    """
    _, first_part, first_order = start or (0.0, 0, 0)
    cluster = min(max(store.qubits - 12, 2), 7)
    low, high = _bounds(hamiltonian.strings, hamiltonian.coefficients.tobytes(), cluster)
    centre, radius = (high + low) / 2, (high - low) / 2
    if not start:
        store.factor *= complex(np.exp(-1j * (hamiltonian.constant + centre) * time))
    if radius * abs(time) < 1e-300:
        return
    parts = ceil(radius * abs(time) / _LONGEST_SERIES)
    rounding = float(np.finfo(REAL_TYPE[store.backend.precision]).eps)
    weights = bessel_series(radius * abs(time) / parts, rounding / 2).tolist()
    scale = (1 if time > 0 else -1) / radius
    with _Space(engine, store, hamiltonian) as space:
        space.callback(series.clear)
        for resumed in series:
            space.callback(engine.recycle, resumed)
        (before, present), after = series or (space.new(), space.new()), space.new()
        for part in range(first_part, parts):
            if not first_order:
                space.assign(before, 1.0, store)
                space.assign(store, weights[0], store)
                space.multiply(present, before, scale, centre, -1j)
                space.add(store, 2 * weights[1], present)
            for order in range(first_order or 2, len(weights)):
                series[:] = before, present
                yield (part + order / len(weights)) / parts, part, order
                space.multiply(after, present, 2 * scale, centre, -1j)
                space.each(partial(_advance, 2 * weights[order]), store, after, before)
                before, present, after = present, after, before
            first_order = 0


def _advance(weight: float, total: Any, after: Any, before: Any) -> None:
    after += before
    total += weight * after


class _Ritz(NamedTuple):
    """The lowest eigenpair of a Lanczos run."""

    weights: NDArray[np.float64]
    """Of its vectors."""
    gap: float | None
    converged: bool


class _Lanczos:
    """Three vectors at a time, so the eigenvector takes a second pass. The Hamiltonian has a norm of 1."""

    def __init__(
        self, space: _Space, norm: float, precision: str, limit: int, spare: Store | None = None
    ) -> None:
        """A `spare` start of which only one pass is made can be written over."""
        self._space, self._scale, self._tolerance, self._limit = space, 1 / norm, _RESIDUAL[precision], limit
        self._vectors = spare or space.new(), space.new(), space.new()

    def steps(self, start: Store) -> Iterator[tuple[Store, float, float]]:
        """Each vector, with its diagonal entry and the entry that leads to the next."""
        space, (before, present, after), beta = self._space, self._vectors, 0.0
        space.assign(present, space.product(start, start) ** -0.5, start)
        while True:
            space.multiply(after, present, self._scale, 0.0)
            alpha = space.add(after, -beta, before, present) if beta else space.product(after, present)
            beta = sqrt(space.add(after, -alpha, present, after))
            yield present, alpha, beta
            space.assign(after, 1 / beta, after)
            before, present, after = present, after, before

    def lowest(self, start: Store, tick: Callable[[float], None]) -> _Ritz:
        from scipy.linalg import eigh_tridiagonal

        alphas, betas, least = [], [], 1.0
        for _, alpha, beta in islice(self.steps(start), self._limit):
            alphas.append(alpha)
            betas.append(beta)
            if len(alphas) % (len(alphas) // 100 + 1) == 0 or beta <= self._tolerance:
                vector = eigh_tridiagonal(alphas, betas[:-1], select="i", select_range=(0, 0))[1]
                if (least := min(least, abs(beta * vector[-1, 0]))) <= self._tolerance:
                    break
            tick(log(least) / log(self._tolerance))
        values, vectors = eigh_tridiagonal(
            alphas, betas[:-1], select="i", select_range=(0, min(len(alphas) - 1, 3))
        )
        # A level that the first vector has no part in is a copy, which lost orthogonality is bringing in.
        gaps = (values - values[0])[np.abs(vectors[0]) > 1e-5 * abs(vectors[0, 0])].tolist()
        return _Ritz(vectors[:, 0], gaps[1] if gaps[1:] else None, least <= self._tolerance)


def ground_state(
    engine: "VectorEngine",
    qubits: int,
    hamiltonian: Hamiltonian,
    limit: int | None,
    tick: Callable[[float], None],
) -> tuple["VectorState", GroundStateSearch]:
    """A second run, from another random state, shows whether the level holds more than this state."""
    precision, norm = engine.backend.precision, hamiltonian.norm or 1.0
    with ExitStack() as cleanup, engine.backend.device.holding(sizes.TRIDIAGONAL):
        state = _random_state(engine, qubits, 0)
        cleanup.callback(state.close)
        with _Space(engine, store := state.store, hamiltonian) as space:
            lanczos = _Lanczos(space, norm, precision, limit or DEFAULT_STEPS)
            ritz = lanczos.lowest(store, lambda done: tick(done / 3))
            for step, (weight, (vector, *_)) in enumerate(
                zip(ritz.weights.tolist(), lanczos.steps(store), strict=False)
            ):
                tick((1 + step / len(ritz.weights)) / 3)
                space.add(store, weight, vector) if step else space.assign(store, weight, vector)
            store.factor = space.product(store, store) ** -0.5
            _, energy, residual = next(lanczos.steps(store))
        state.distance = min(residual / ritz.gap, 1.0) if ritz.gap else 0.0 if ritz.converged else 1.0
        doubt = max(_UNEXPLAINED[precision], 20 * state.distance)
        is_degenerate = ritz.converged and (
            doubt > 0.1 or _unexplained(engine, store, hamiltonian, lambda done: tick((2 + done) / 3)) > doubt
        )
        state.distance = state.distance if ritz.converged else 1.0
        _set_phase(engine, store)
        cleanup.pop_all()
    gap = ritz.gap * norm if ritz.gap and ritz.converged and not is_degenerate else None
    energy, variance = hamiltonian.constant + energy * norm, (residual * norm) ** 2
    return state, GroundStateSearch(
        "lanczos", energy, variance, ritz.converged, len(ritz.weights), is_degenerate, gap
    )


def _unexplained(
    engine: "VectorEngine", found: Store, hamiltonian: Hamiltonian, tick: Callable[[float], None]
) -> float:
    """The share of another random state's weight at the lowest energy that lies outside the state found."""
    with (
        closing(_random_state(engine, found.qubits, 1)) as probe,
        _Space(engine, probe.store, hamiltonian) as space,
    ):
        explained = abs(marginals.overlap(found, probe.store)) ** 2
        lanczos = _Lanczos(
            space, hamiltonian.norm or 1.0, engine.backend.precision, DEFAULT_STEPS, probe.store
        )
        return 1 - explained / float(lanczos.lowest(probe.store, tick).weights[0]) ** 2


def _random_state(engine: "VectorEngine", qubits: int, seed: int) -> "VectorState":
    """Entangled, and with no symmetry."""
    rng, gates = np.random.default_rng(seed), list[Gate]()
    for _ in range(4):
        gates += (Gate("u", (qubit,), tuple(rng.uniform(0.5, 2.6, 3).tolist())) for qubit in range(qubits))
        gates += (Gate("cx", (qubit, qubit + 1)) for qubit in range(qubits - 1))
    state = engine.start(qubits)
    state.apply(Block(gates), {})
    return state


def _set_phase(engine: "VectorEngine", store: Store) -> None:
    angles = enumerate(phase_angles(store.qubits).tolist())
    with closing(engine.start(store.qubits)) as product:
        product.apply(Block(Gate("ry", (qubit,), (2 * angle,)) for qubit, angle in angles), {})
        store.factor *= complex(np.exp(-1j * np.angle(marginals.overlap(product.store, store))))
