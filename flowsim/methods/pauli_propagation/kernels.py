"""The CPU's loops, which Numba compiles once and keeps in the kernel cache.

The store is cut into chunks of a fixed size, so the terms come out in the same order, and with the same bits,
on any number of threads.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic

from flowsim.devices.cache import KernelCache

CHUNK, BLOCK = 1 << 14, 512
UNTOUCHED, SCALED, RECEIVES, SPAWNS = range(4)
"""What a step does to the terms of a pattern. Those that receive join only the groups that others found."""
TAKEN, FULL, UNEVEN = range(3)
"""How a step ends: it was taken, its terms might not fit, or its hashes crowd one part."""
_BEGUN, _DONE, OUTCOME, STATE_WORDS = 0, 8, 16, 17
"""Where a job has the units begun, those done, and its outcome: each in a cache line of its own."""
_FIND, _COUNT_MEMBERS, _GATHER, _COUNT_ROOM, _LINK, _MIX, _COUNT_NEW, _APPEND = range(8)
"""The phases of a step, in their order."""
_SHARED_MEMBERS = 1 << 10
"""From so many members for each thread, they share the linking."""
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_give_way = numba.types.ExternalFunction("sched_yield", numba.int32())
_HALF, _ONE = np.uint64(32), np.uint64(1)
_PACKING = np.uint64(0x0102040810204080)
"""Eight bytes of 0 or 1, times this, have their bits side by side in the highest byte."""
_Function = TypeVar("_Function", bound=Callable[..., Any])
Array = Any

numba.config.CACHE_DIR = numba.config.CACHE_DIR or str(KernelCache().folder / "numba")


def _compiled(function: _Function) -> _Function:
    """Python calls it."""
    try:
        return cast(_Function, numba.njit(function, cache=True, **_OPTIONS))
    except RuntimeError:
        # No folder can be written to.
        return cast(_Function, numba.njit(function, **_OPTIONS))


def _inner(function: _Function, **options: bool) -> _Function:
    """Only compiled code calls it, and a wrapper for Python would take as long to compile."""
    return cast(_Function, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS, **options))


def _loop(function: _Function) -> _Function:
    """It makes no array, and so need not count references, which would take most of its time."""
    return _inner(function, _nrt=False, forceinline=function.__name__.startswith("_"))


@intrinsic  # type: ignore[untyped-decorator]
def _ones(_: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.uint64), build


@intrinsic  # type: ignore[untyped-decorator]
def _add(_: Any, counters: Any, place: Any, amount: Any) -> Any:
    """Atomically, giving the number before."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(counters)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [arguments[1]]), arguments[2], "acq_rel")

    return numba.int64(counters, numba.int64, numba.int64), build


@_loop
def _phase(left: Any, rest: Any) -> Any:
    """What one word of a basis string times a rest adds to the power of i."""
    both = left ^ rest
    return _ones(rest & rest >> _HALF) + 2 * _ones(left >> _HALF & rest) - _ones(both & both >> _HALF)


@_loop
def _sign(
    words: Array, term: int, places: Array, basis: Array, phases: Array, own: Any, pattern: Any
) -> float:
    """Of a pattern's basis string times the rest of a term that has the pattern `own`."""
    phase = phases[pattern]
    for column in range(len(places)):
        phase += _phase(basis[pattern, column], words[places[column], term] ^ basis[own, column])
    return float(1 - (phase & 2))


@_inner
def prepare(
    places: Array, basis: Array, matrix: Array, bit_hashes: Array
) -> tuple[Array, Array, Array, Array, int]:
    """For each pattern: its basis string's hash, its kind, those that it spawns and their count, and how many
    spawn it. Then how many of the first probes decide whether a term is touched.
    """
    size = len(matrix)
    deltas, kinds = np.zeros((size, 2), np.uint64), np.zeros(size, np.uint8)
    targets, sources = np.zeros((size, size), np.uint16), np.zeros(size)
    for own in range(size):
        for column in range(len(places)):
            word = basis[own, column]
            while word:
                bit = _ones((word ^ word - _ONE) >> _ONE)
                deltas[own, 0] ^= bit_hashes[places[column], bit, 0]
                deltas[own, 1] ^= bit_hashes[places[column], bit, 1]
                word &= word - _ONE
        count, kinds[own] = 0, max(kinds[own], SCALED if matrix[own, own] != 1 else UNTOUCHED)
        for other in range(size):
            if other != own and matrix[own, other] != 0:
                targets[own, count] = other
                kinds[own], kinds[other] = SPAWNS, max(kinds[other], RECEIVES)
                sources[other] += 1
                count += 1
        targets[own, -1] = count
    deciding = 0
    for own in range(size):
        while (kinds[own] == UNTOUCHED) != (kinds[own % (1 << deciding)] == UNTOUCHED):
            deciding += 1
    return deltas, kinds, targets, sources, deciding


@_loop
def find(chunk: int, count: int, words: Array, step: Any, tables: Any, lists: Any, scratch: Any) -> None:
    """Lists a chunk's terms that the step touches, at the chunk's own start, with their deciding bits."""
    places, probes, kinds, deciding = step[0], step[1], tables[1], tables[4]
    (found, patterns, counts), parities, block = lists, scratch[0][chunk], scratch[1][chunk]
    total, eights = np.uint64(chunk * CHUNK), scratch[2][chunk]
    for start in range(chunk * CHUNK, min((chunk + 1) * CHUNK, count), BLOCK):
        size = min(BLOCK, count - start)
        block[:] = 0
        for bit in range(deciding):
            parities[:] = 0
            for column in range(len(places)):
                row, mask = words[places[column], start : start + size], probes[bit, column]
                for at in range(size if mask else 0):
                    parities[at] ^= row[at] & mask
            for at in range(BLOCK):
                block[at] |= (_ones(parities[at]) & 1) << bit
        if deciding == 1 and kinds[0] == UNTOUCHED:
            for group in range(BLOCK // 64):
                flags = np.uint64(0)
                for at in range(8):
                    flags |= eights[8 * group + at] * _PACKING >> np.uint64(56) << np.uint64(8 * at)
                while flags:
                    found[total], patterns[total] = start + 64 * group + _ones(flags - _ONE & ~flags), 1
                    total, flags = total + _ONE, flags & flags - _ONE
            continue
        for at in range(size):
            own = block[at]
            found[total], patterns[total] = start + at, own
            total += np.uint64(kinds[own] != UNTOUCHED)
    counts[chunk + 1] = np.int64(total) - chunk * CHUNK


@_loop
def gather(
    chunk: int,
    store: Any,
    step: Any,
    tables: Any,
    lists: Any,
    members: Any,
    cutoff: float,
    room: Array,
) -> None:
    """Copies out their rests' hashes and their signed coefficients, and bounds the chunk's new terms."""
    (words, hashes, coefficients), (places, probes, basis, phases, matrix) = store, step
    (deltas, _, targets, sources, deciding), (found, patterns, starts) = tables, lists
    first, end, most = starts[chunk], starts[chunk + 1], 0
    keys, signed = members[0][first:end], members[1][first:end]
    owns, links = members[2][first:end], members[3][first:end]
    terms, known = found[chunk * CHUNK :][: end - first], patterns[chunk * CHUNK :]
    # Loops this short let the processor wait for many cache lines at once. The links hold phases meanwhile.
    for at in range(len(terms)):
        term = terms[at]
        keys[at, 0], keys[at, 1], signed[at] = hashes[term, 0], hashes[term, 1], coefficients[term]
        owns[at], links[at] = known[at], 0
    for bit in range(deciding, len(probes)):
        for column in range(len(places)):
            row, mask = words[places[column]], probes[bit, column]
            for at in range(len(terms) if mask else 0):
                owns[at] ^= (_ones(row[terms[at]] & mask) & 1) << bit
    for column in range(len(places)):
        row, lefts = words[places[column]], basis[:, column]
        for at in range(len(terms)):
            left = lefts[owns[at]]
            links[at] += _phase(left, row[terms[at]] ^ left)
    for at in range(len(terms)):
        own = owns[at]
        signed[at] *= 1 - (phases[own] + links[at] & 2)
        keys[at, 0] ^= deltas[own, 0]
        keys[at, 1] ^= deltas[own, 1]
        links[at] = first + at
        for turn in range(targets[own, -1]):
            other = targets[own, turn]
            most += abs(signed[at] * matrix[own, other]) * sources[other] >= cutoff
    room[chunk + 1] = most


@_loop
def link(part: int, parts: int, count: int, members: Any, kinds: Array, table: Array) -> bool:
    """Joins members with equal keys into rings, each in a fixed order. False if the table is too small."""
    keys, signed, patterns, links = members
    table[:] = -1
    mask, free, own = np.uint64(len(table) - 1), len(table) - 1, np.uint64(part)
    for kind in (SPAWNS, RECEIVES):
        is_present = False
        for one in kinds:
            is_present |= one == kind
        for member in range(count * is_present):
            if kinds[patterns[member]] != kind or signed[member] == 0:
                continue
            key = keys[member, 0]
            if (key >> _HALF) * np.uint64(parts) >> _HALF != own:
                continue
            slot = key & mask
            head = table[slot]
            while head >= 0 and (keys[head, 0] != key or keys[head, 1] != keys[member, 1]):
                slot = slot + _ONE & mask
                head = table[slot]
            if head >= 0:
                links[member], links[head] = links[head], member
            elif kind == SPAWNS:
                table[slot], free = member, free - 1
                if not free:
                    return False
    return True


@_loop
def mix(
    chunk: int,
    store: Any,
    step: Any,
    tables: Any,
    lists: Any,
    members: Any,
    new: Any,
    limits: Any,
    totals: Array,
) -> None:
    """Gives each member its new coefficient. A new term is listed by the first member that could lift it."""
    (words, _, coefficients), (places, _, basis, phases, matrix) = store, step
    (_, _, targets, sources, _), (found, _, starts), (cutoff, max_weight) = tables, lists, limits
    (_, signed, patterns, links), (offsets, parents, changes, values) = members, new
    total, weight, size, died = offsets[chunk], 0.0, 0.0, 0
    terms = found[chunk * CHUNK : chunk * CHUNK + starts[chunk + 1] - starts[chunk]]
    for at in range(len(terms)):
        member = np.uint32(starts[chunk] + at)
        if signed[member] == 0:
            continue
        term, own = terms[at], patterns[member]
        value, other = signed[member] * matrix[own, own], links[member]
        while other != member:
            value += signed[other] * matrix[patterns[other], own]
            other = links[other]
        if abs(value) < cutoff:
            weight, size, died, value = weight + value * value, size + abs(value), died + 1, 0.0
        coefficients[term] = value if (coefficients[term] > 0) == (signed[member] > 0) else -value
        for turn in range(targets[own, -1]):
            target = targets[own, turn]
            value, other = signed[member] * matrix[own, target], links[member]
            is_lifting, is_left = abs(value) * sources[target] >= cutoff, False
            part = value
            while other != member:
                more = signed[other] * matrix[patterns[other], target]
                lifts = abs(more) * sources[target] >= cutoff
                is_left |= patterns[other] == target or (lifts and (other < member or not is_lifting))
                value, other = value + more, links[other]
            if is_left:
                continue
            value = value if is_lifting else part
            is_kept = is_lifting and abs(value) >= cutoff
            if is_kept and max_weight:
                is_kept = _weight(words, term, places, basis, own, target) <= max_weight
            if is_kept:
                parents[total], changes[total, 0], changes[total, 1] = term, own, target
                values[total] = value * _sign(words, term, places, basis, phases, own, target)
                total += 1
            else:
                weight, size = weight + value * value, size + abs(value)
    totals[chunk, 0], totals[chunk, 1], totals[chunk, 2], totals[chunk, 3] = (
        total - offsets[chunk],
        died,
        weight,
        size,
    )


@_loop
def _weight(words: Array, term: int, places: Array, basis: Array, own: int, target: int) -> int:
    weight, column = 0, 0
    for place in range(len(words)):
        word = words[place, term]
        if column < len(places) and places[column] == place:
            word, column = word ^ basis[own, column] ^ basis[target, column], column + 1
        weight += _ones((word | word << _HALF) >> _HALF)
    return weight


@_loop
def append(chunk: int, store: Any, step: Any, deltas: Array, new: Any, ends: Array) -> None:
    (words, hashes, coefficients), places, basis = store, step[0], step[2]
    offsets, parents, changes, values = new
    shift = offsets[chunk] - ends[chunk]
    for place in range(len(words)):
        for term in range(ends[chunk], ends[chunk + 1]):
            words[place, term] = words[place, parents[term + shift]]
    for term in range(ends[chunk], ends[chunk + 1]):
        parent, own, target = parents[term + shift], changes[term + shift, 0], changes[term + shift, 1]
        for column in range(len(places)):
            words[places[column], term] ^= basis[own, column] ^ basis[target, column]
        for half in range(2):
            hashes[term, half] = hashes[parent, half] ^ deltas[own, half] ^ deltas[target, half]
        coefficients[term] = values[term + shift]


@_loop
def _accumulate(numbers: Array) -> None:
    for at in range(1, len(numbers)):
        numbers[at] += numbers[at - 1]


@_compiled
def whole_step(
    count: int, parts: int, store: Any, step: Any, bits: Array, buffers: Any, limits: Any, job: Any
) -> None:
    """Any number of threads may call it with one job. They take its units in turn, phase by phase.

    A thread waits only for units that another has begun, so one that starts late or never holds nothing up.
    """
    (found, patterns), blocks, members, table, (parents, changes, values) = buffers
    state, (starts, offsets, ends), totals = job[0], (job[1][0], job[1][1], job[1][2]), job[2]
    tables, chunks = prepare(step[0], step[2], step[4], bits), len(totals)
    lists, new = (found, patterns, starts), (offsets, parents, changes, values)
    units, phase, first = (chunks, 1, chunks, 1, parts, chunks, 1, chunks), 0, 0
    while True:
        turn = _add(state, _BEGUN, 1)
        if turn >= sum(units):
            return
        while turn >= first + units[phase]:
            first, phase = first + units[phase], phase + 1
        while _add(state, _DONE, 0) < first:
            _give_way()
        unit = turn - first
        if state[OUTCOME] != TAKEN:
            pass
        elif phase == _FIND:
            find(unit, count, store[0], step, tables, lists, blocks)
        elif phase == _COUNT_MEMBERS:
            _accumulate(starts)
        elif phase == _GATHER:
            gather(unit, store, step, tables, lists, members, limits[0], offsets)
        elif phase == _COUNT_ROOM:
            _accumulate(offsets)
            state[OUTCOME] = TAKEN if offsets[-1] <= len(store[2]) - count else FULL
        elif phase == _LINK:
            # Each part has its own keys, and a table that they fill by half at most.
            used = parts if starts[-1] >= _SHARED_MEMBERS * parts else 1
            size = 4 << int(np.log2(starts[-1] // used + 1))
            own = table[unit * size : (unit + 1) * size]
            if unit < used and not link(unit, used, starts[-1], members, tables[1], own):
                state[OUTCOME] = UNEVEN
        elif phase == _MIX:
            mix(unit, store, step, tables, lists, members, new, limits, totals)
        elif phase == _COUNT_NEW:
            ends[0] = count
            for chunk in range(chunks):
                ends[chunk + 1] = ends[chunk] + totals[chunk, 0]
        elif phase == _APPEND:
            append(unit, store, step, tables[0], new, ends)
        _add(state, _DONE, 1)


@_compiled
def compact(count: int, store: Any) -> int:
    """Fills the gaps with the last terms."""
    words, hashes, coefficients = store
    gap = 0
    while gap < count:
        if coefficients[count - 1] == 0:
            count -= 1
        elif coefficients[gap] != 0:
            gap += 1
        else:
            count -= 1
            for place in range(len(words)):
                words[place, gap] = words[place, count]
            hashes[gap, 0], hashes[gap, 1], coefficients[gap] = (
                hashes[count, 0],
                hashes[count, 1],
                coefficients[count],
            )
    return count
