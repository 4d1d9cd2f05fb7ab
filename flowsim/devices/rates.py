"""A GPU's rates as a few kernels show them. They are timed once for each kind of card, and cached."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from flowsim.devices.cache import KernelCache, digest
from flowsim.devices.compiler import Source
from flowsim.devices.kernels import GpuCompiler, Launch
from flowsim.records.machine import Gpu
from flowsim.records.text import GIB, MIB

KERNELS = "".join(
    f"""
extern "C" __global__ void __launch_bounds__(256) multiply_{real}({real}* sums, long long turns) {{
  {real} a = threadIdx.x, b = a + 1, c = a + 2, d = a + 3, half = sums[256];
  for (int turn = 0; turn < (int)turns; turn++) {{
    #pragma unroll
    for (int again = 0; again < 16; again++)
      a = a * half + half, b = b * half + half, c = c * half + half, d = d * half + half;
  }}
  if (a + b + c + d < 0) sums[threadIdx.x] = a;
}}
"""
    for real in ("double", "float")
)
_BLOCKS, _THREADS, _TURNS, _FMAS_A_TURN = 4096, 256, 64, 64
_COPIED_BYTES = 512 * MIB
_MOST_OFF = 8
"""A figure further than this below the card's own says more about another program than about the card."""


def with_timed_rates(gpu: Gpu, with_memory: bool = False) -> Gpu:
    """Timing the memory takes a GiB that no plan has room for, so only `flowsim doctor` asks for it.

    A card that cannot be timed keeps the rates that its clocks and widths imply.
    """
    cache, key = KernelCache(), digest("rates", gpu.name, gpu.architecture, str(gpu.total_bytes), KERNELS)
    rates: dict[str, float] = json.loads(cache.read(key) or "{}")
    if gpu.free_bytes and (not rates or with_memory):
        with suppress(Exception):
            timed = _timed(gpu, with_memory and gpu.free_bytes > 2 * GIB)
            rates |= {name: rate for name, rate in timed.items() if rate * _MOST_OFF > getattr(gpu, name)}
            cache.write(key, json.dumps(rates).encode())
    return replace(gpu, **rates)  # type: ignore[arg-type]


def _timed(gpu: Gpu, with_memory: bool) -> dict[str, float]:
    import cupy

    def seconds(work: Callable[[], Any]) -> float:
        times = []
        for _ in range(5):
            started = time.perf_counter()
            work()
            cupy.cuda.get_current_stream().synchronize()
            times.append(time.perf_counter() - started)
        return min(times)

    with cupy.cuda.Device(gpu.index):
        (module,), rates = GpuCompiler(gpu).build([Source(KERNELS, lambda: KERNELS)]), {}
        for name, real in (("double", "double"), ("single", "float")):
            sums = cupy.asarray(np.full(_THREADS + 1, 0.5, name))
            launch = partial(module.launch, f"multiply_{real}", Launch(_BLOCKS, _THREADS), [sums, _TURNS])
            rates[f"{name}_fma_per_second"] = _BLOCKS * _THREADS * _TURNS * _FMAS_A_TURN / seconds(launch)
        if with_memory:
            source, target = (cupy.cuda.MemoryPointer(cupy.cuda.Memory(_COPIED_BYTES), 0) for _ in range(2))
            rates["bytes_per_second"] = (
                2 * _COPIED_BYTES / seconds(partial(target.copy_from_device_async, source, _COPIED_BYTES))
            )
    return rates
