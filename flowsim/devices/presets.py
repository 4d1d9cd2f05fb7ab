"""GPUs that a plan can be made for without having one. The rates are the makers' peak figures."""

from dataclasses import replace

from flowsim.records.machine import Gpu, Machine
from flowsim.records.text import GIB, KIB, MIB

_USABLE_BANDWIDTH = 0.9


def _gpu(
    name: str, architecture: str, mebibytes: int, shared: int, terabytes: float, *teraflops: float
) -> Gpu:
    """`mebibytes` is what the driver leaves to programs; `teraflops` are without matrix units."""
    double, single = (rate * 1e12 / 2 for rate in teraflops)
    return Gpu(
        index=0,
        name=name,
        platform="cuda" if architecture.startswith("sm_") else "rocm",
        architecture=architecture,
        total_bytes=mebibytes * MIB,
        free_bytes=mebibytes * MIB,
        shared_bytes=shared * KIB,
        block_threads=1024,
        bytes_per_second=_USABLE_BANDWIDTH * terabytes * 1e12,
        double_fma_per_second=double,
        single_fma_per_second=single,
        can_span=architecture.startswith("sm_"),
    )


GPU_PRESETS = {
    gpu.name: gpu
    for gpu in (
        _gpu("t4", "sm_75", 14_900, 64, 0.32, 0.25, 8.1),
        _gpu("l4", "sm_89", 22_400, 99, 0.3, 0.47, 30.3),
        _gpu("l40s", "sm_89", 45_400, 99, 0.864, 1.43, 91.6),
        _gpu("rtx3090", "sm_86", 24_100, 99, 0.936, 0.56, 35.6),
        _gpu("rtx4090", "sm_89", 24_100, 99, 1.008, 1.29, 82.6),
        _gpu("rtx5090", "sm_120", 32_000, 99, 1.792, 1.64, 104.8),
        _gpu("rx7900xtx", "gfx1100", 24_500, 64, 0.96, 0.96, 61.4),
        _gpu("a100-40gb", "sm_80", 40_300, 163, 1.555, 9.7, 19.5),
        _gpu("a100-80gb", "sm_80", 81_000, 163, 2.039, 9.7, 19.5),
        _gpu("h100", "sm_90", 81_000, 227, 3.35, 34, 67),
        _gpu("h200", "sm_90", 143_000, 227, 4.8, 34, 67),
        # A program sees each of the card's two dies as a GPU of its own.
        _gpu("mi250x", "gfx90a", 65_500, 64, 1.638, 23.9, 23.9),
        _gpu("mi300x", "gfx942", 196_500, 64, 5.3, 81.7, 163.4),
    )
}

PRESET_CORES = 16
PRESET_HOST_BYTES = 256 * GIB


def preset_machine(gpu: Gpu) -> Machine:
    """The GPU in a typical node."""
    source = f"the host assumed for {gpu.name}"
    return Machine(
        gpu.name,
        PRESET_CORES,
        PRESET_HOST_BYTES,
        PRESET_HOST_BYTES,
        source,
        (gpu,),
        is_here=False,
        prefers_gpu=True,
    )


_ADDRESSABLE = 1 << 64
_ANY_GPU = replace(
    GPU_PRESETS["h100"], name="any address space", total_bytes=_ADDRESSABLE, free_bytes=_ADDRESSABLE
)

ANY_MACHINE = Machine(
    "any machine", 1, _ADDRESSABLE, _ADDRESSABLE, _ANY_GPU.name, (_ANY_GPU,), is_here=False, prefers_gpu=True
)
"""Leaves every limit to the budget."""
