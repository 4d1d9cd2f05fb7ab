"""The sizes of tiles and stages on each kind of device."""

from dataclasses import dataclass, replace

from flowsim.records.machine import Gpu
from flowsim.records.settings import AMPLITUDE_BYTES, Precision
from flowsim.records.text import KIB

PASS_NODES, PASS_TERMS = 96, 448
"""The most that a pass holds, so that its tables fit a GPU's 64 KiB of constant memory."""
NODE_REALS = 48
"""The most coefficients that a node has."""
ROW_BYTES = 128
"""Of a GPU's cache line, and of a row of the banks of its shared memory."""
_LEAST_GPU_TILE = 9


@dataclass(frozen=True)
class Tuning:
    """All sizes are in bits of an amplitude's index."""

    tile: int
    """A pass brings this many slots into shared memory, or into L2."""
    registers: int
    """A stage brings this many of the tile's slots into registers."""
    low: int
    """The lowest slots are in every tile, so that memory is read in long runs."""
    lanes: int = 0
    """On the CPU the very lowest slots are a vector's lanes, which every stage can reach."""
    coalesced: int = 0
    """On a GPU these lowest slots must run along threads wherever a stage reads or writes the state."""
    least: int = 0
    """A smaller state is padded to this many slots."""
    window: int = 18
    """The amplitudes that array code handles at once."""
    grow: bool = True
    """Give a qubit its slot only when a gate first moves it from 0."""
    moves: bool = True
    """A pass may store its tile's wires in other slots than it read them from."""
    nodes: int = PASS_NODES
    """The most that a pass holds."""
    parts: int = 64
    """A sum over the state is split into at most so many, whatever the threads, so that it rounds alike."""

    @property
    def read_tile(self) -> int:
        """The tile for reading Pauli strings."""
        return self.tile if self.lanes else min(self.tile, 11)


def _bits(count: int) -> int:
    return count.bit_length() - 1


def cpu_tuning(precision: Precision, vector_bytes: int) -> Tuning:
    size = AMPLITUDE_BYTES[precision]
    lanes = _bits(2 * vector_bytes // size)
    # Processors with 512-bit vectors have 1 MiB of L2 or more for each core.
    tile_bytes = 512 * KIB if vector_bytes == 64 else 256 * KIB
    return Tuning(tile=_bits(tile_bytes // size), registers=3, low=lanes + 3, lanes=lanes, least=lanes + 3)


def gpu_tuning(precision: Precision, gpu: Gpu) -> Tuning:
    size, registers = AMPLITUDE_BYTES[precision], 4
    # A larger tile saves a few trips, but leaves fewer blocks at work while others wait at a barrier.
    tile = min(_bits(min(gpu.shared_bytes, 32 * KIB) // size), _bits(gpu.block_threads) + registers)
    low = _bits(ROW_BYTES // size)
    return Tuning(tile=tile, registers=registers, low=low, coalesced=low, least=tile, window=21, parts=1024)


def batch_tuning(tuning: Tuning, width: int, precision: Precision, gpu: Gpu | None) -> Tuning:
    """On a GPU a small state takes a small tile, and each member's coefficients lie beside its tile."""
    if gpu is None:
        return tuning
    tile, size = min(max(width, _LEAST_GPU_TILE), tuning.tile), AMPLITUDE_BYTES[precision]
    reals = (gpu.shared_bytes - (size << tile)) // (size // 2) - 2 * PASS_TERMS
    return replace(tuning, tile=tile, least=tile, nodes=min(reals // NODE_REALS, PASS_NODES))


CACHE_WORTHY_BITS = 16
"""On a smaller state, looking for a pass's own kernel takes longer than running it."""

# For each gate: seconds to compile, and the share of a trip through memory that its own code saves.
_GPU_COMPILE_SECONDS, _GPU_TRIPS_SAVED = 0.05, 0.008
_CPU_COMPILE_SECONDS, _CPU_TRIPS_SAVED = 0.003, 0.04
_MAX_COMPILE_THREADS = 8
CORE_BYTES_PER_SECOND = 12e9


def compile_threads(threads: int) -> int:
    return min(threads, _MAX_COMPILE_THREADS)


def trip_seconds(slots: int, precision: Precision, gpu: Gpu | None, threads: int) -> float:
    """Roughly the time to read and write a state once."""
    rate = gpu.bytes_per_second if gpu else CORE_BYTES_PER_SECOND * threads
    return 2 * AMPLITUDE_BYTES[precision] * 2.0 ** min(slots, 200) / rate


def specialising_pays(slots: int, repeats: int, precision: Precision, gpu: Gpu | None, threads: int) -> bool:
    """Compiling and saving both grow with the number of gates, so only size and repeats decide."""
    trips = repeats * trip_seconds(slots, precision, gpu, threads)
    if gpu:
        return trips * _GPU_TRIPS_SAVED > _GPU_COMPILE_SECONDS / compile_threads(threads)
    return trips * _CPU_TRIPS_SAVED > _CPU_COMPILE_SECONDS
