"""A point's searches: where each starts, how they share a batch, and which one wins."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from threading import Event
from typing import Any

import numpy as np

from flowsim.circuit.expression import Values
from flowsim.codes import Code
from flowsim.config.point import Distribution, Objective, Point
from flowsim.errors import RunError
from flowsim.records.results import Evaluation, Optimisation, Trace
from flowsim.records.settings import Optimizer, Precision
from flowsim.runtime.search.landscape import Climber, Differentiate, Evaluate, Landscape, Query, Vector
from flowsim.runtime.search.optimisers import OPTIMISERS, rescued

_ROUNDING: dict[Precision, float] = {"double": 1e-14, "single": 1e-7}
"""The relative change in an objective that rounding alone can make."""


@dataclass(frozen=True)
class Optimum:
    values: Values
    """Every parameter, with the optimised ones at their optimum."""
    parameters: dict[str, float | list[float]]
    """The optimised ones, by the names that the user gave."""
    optimisation: Optimisation


def optimise(
    point: Point, optimizer: Optimizer, evaluate: Evaluate, gradient: Differentiate | None, trace: Trace
) -> Optimum:
    """With no `gradient`, L-BFGS-B takes finite differences."""
    assert point.objective
    objective, rounding = point.objective, _ROUNDING[point.precision]
    landscape = Landscape(objective, point.values, evaluate, gradient, trace)
    first = _first_position(point, objective, trace.start)
    search = partial(OPTIMISERS[optimizer], iterations=objective.iterations(optimizer), rounding=rounding)
    heights: list[float] = []
    for start in range(0, objective.restarts, objective.together):
        numbers = range(start, min(start + objective.together, objective.restarts))
        climbers = [Climber(landscape, number if objective.restarts > 1 else None) for number in numbers]
        searches = [
            partial(search, climber, landscape.inside(_drawn(landscape, first, point.seed, number)))
            for climber, number in zip(climbers, numbers, strict=True)
        ]
        is_batched = climbers[1:] and gradient and optimizer == "l-bfgs-b"
        ends = _in_step(landscape, climbers, searches) if is_batched else [run() for run in searches]
        for climber, found in zip(climbers, ends, strict=True):
            used = optimizer
            if objective.optimizer is None and optimizer == "l-bfgs-b":
                used, found = rescued(climber, found, objective, rounding)
            if found.fun < min(heights, default=math.inf):
                best, winner = found, used
            heights.append(float(found.fun))
    values = landscape.values_at(best.x)
    parameters: dict[str, float | list[float]] = {
        name: values[symbols] if isinstance(symbols, str) else [values[symbol] for symbol in symbols]
        for name, symbols in objective.over.items()
    }
    account = Optimisation(
        winner,
        landscape.gradient_method(best.x) if winner == "l-bfgs-b" else "none",
        converged=bool(best.success),
        iterations=int(best.get("nit", best.nfev)),
        evaluations=landscape.evaluations,
        message=str(best.message),
        restarts=[landscape.sign * height for height in heights] if heights[1:] else None,
    )
    return Optimum(values, parameters, account)


def _first_position(
    point: Point, objective: Objective, earlier: Mapping[str, float | list[float]] | None
) -> Vector:
    """In a warm start, a list of another length is interpolated between its two ends."""
    values = dict(point.values)
    if point.previous is not None:
        if earlier is None:
            message = f"it starts from the optimum of point {point.previous}, which failed"
            raise RunError.of(Code.ENGINE, message, help="mend that point, or remove `warm_start`")
        for name in objective.over.keys() & earlier.keys():
            own, old = objective.over[name], np.atleast_1d(earlier[name])
            symbols = [own] if isinstance(own, str) else own
            if len(old) != len(symbols):
                old = np.interp(np.linspace(0, 1, len(symbols)), np.linspace(0, 1, len(old)), old)
            values.update(zip(symbols, old.tolist(), strict=True))
    return np.array([values[symbol] for symbol in objective.symbols], np.float64)


def _drawn(landscape: Landscape, first: Vector, seed: int, search: int) -> Vector:
    """As the config draws a parameter; else between its bounds; else within a turn around its value."""
    if not search:
        return first

    def each() -> Iterator[float]:
        for symbol, value, low, high in zip(
            landscape.symbols, first, landscape.low, landscape.high, strict=True
        ):
            if not math.isfinite(high - low):
                low = min(max(value - math.pi, low), high - math.tau)
                high = low + math.tau
            own = landscape.objective.draws.get(symbol, Distribution(low, high - low))
            yield from own.draw(seed, f"restart/{search}/{symbol}", 1)

    return np.fromiter(each(), np.float64)


def _in_step(
    landscape: Landscape, climbers: Sequence[Climber], searches: Sequence[Callable[[], Any]]
) -> list[Any]:
    """Each search waits in a thread, while this one answers a query from each of them in one batch."""
    inbox: SimpleQueue[tuple[Query, Future[Evaluation]] | None] = SimpleQueue()
    replies: dict[int | None, Future[Evaluation]] = {}
    stopped = Event()

    def ask(query: Query) -> Evaluation:
        reply: Future[Evaluation] = Future()
        replies[query.search] = reply
        if stopped.is_set():
            raise CancelledError
        inbox.put((query, reply))
        return reply.result()

    with ThreadPoolExecutor(len(searches)) as threads:
        try:
            running = []
            for climber, search in zip(climbers, searches, strict=True):
                climber.ask = ask
                running.append(threads.submit(search))
                running[-1].add_done_callback(lambda _: inbox.put(None))
            active = len(running)
            while active:
                waiting = sorted(
                    filter(None, (inbox.get() for _ in range(active))), key=lambda one: one[0].search or 0
                )
                for (_, reply), found in zip(
                    waiting, landscape.answer([query for query, _ in waiting]), strict=True
                ):
                    reply.set_result(found)
                active = len(waiting)
        finally:
            stopped.set()
            for reply in list(replies.values()):
                reply.cancel()
    for climber in climbers:
        climber.ask = climber.ask_alone
    return [one.result() for one in running]
