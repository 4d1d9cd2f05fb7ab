"""When compiling a circuit's own kernels takes less time than they save.

Both times grow with the number of gates, so the answer depends only on the state's size and on how often
the circuit runs. The plan and the engine ask the same question and so get the same answer.
"""

from flowsim.records.machine import Gpu
from flowsim.records.settings import AMPLITUDE_BYTES, Precision

CACHE_WORTHY_BITS = 16
"""On a smaller state, looking for a pass's own kernel takes longer than running it."""

# For each gate: seconds to compile, and the share of a trip through memory that its own code saves.
_GPU_COMPILE_SECONDS, _GPU_TRIPS_SAVED = 0.05, 0.008
_CPU_COMPILE_SECONDS, _CPU_TRIPS_SAVED = 0.004, 0.01
_MAX_COMPILE_THREADS = 8
CORE_BYTES_PER_SECOND = 12e9


def compile_threads(threads: int) -> int:
    return min(threads, _MAX_COMPILE_THREADS)


def trip_seconds(slots: int, precision: Precision, gpu: Gpu | None, threads: int) -> float:
    """Roughly the time to read and write a state once."""
    rate = gpu.bytes_per_second if gpu else CORE_BYTES_PER_SECOND * threads
    return 2 * AMPLITUDE_BYTES[precision] * 2.0 ** min(slots, 200) / rate


def specialising_pays(slots: int, repeats: int, precision: Precision, gpu: Gpu | None, threads: int) -> bool:
    trips = repeats * trip_seconds(slots, precision, gpu, threads)
    if gpu:
        return trips * _GPU_TRIPS_SAVED > _GPU_COMPILE_SECONDS / compile_threads(threads)
    return trips * _CPU_TRIPS_SAVED > _CPU_COMPILE_SECONDS
