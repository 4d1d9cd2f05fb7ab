"""Host memory that a GPU can reach, alone or behind some of its own in one range of addresses."""

import ctypes
import mmap
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from ctypes import byref, c_int, c_size_t, c_uint64
from functools import cache
from typing import Any

import numpy as np

from flowsim.records.text import GIB

_PIECE, _PORTABLE_AND_MAPPED = 4 * GIB, 3
_MAPS_HOST_MEMORY = 145
_PINNED, _ON_DEVICE, _ON_HOST, _READ_AND_WRITE = 1, 1, 2, 3


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def can_span(index: int) -> bool:
    """Drivers before CUDA 13 do not know the attribute."""
    answer = c_int()
    try:
        return not _driver().cuDeviceGetAttribute(byref(answer), _MAPS_HOST_MEMORY, index) and bool(
            answer.value
        )
    except OSError:
        return False


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise MemoryError(f"the GPU's driver gave no memory: {name} failed with error {status}")


class Pinned:
    """Large pages that threads have touched are pinned ten times as fast as the driver allocates its own."""

    def __init__(self, runtime: Any, size: int, threads: int) -> None:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        array = np.frombuffer(pages, np.uint8)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda part: part.fill(0), np.array_split(array[:: mmap.PAGESIZE], threads)))
        runtime.hostRegister(array.ctypes.data, size, _PORTABLE_AND_MAPPED)
        weakref.finalize(self, _unpin, runtime, array).atexit = False
        self.ptr = runtime.pointerGetAttributes(array.ctypes.data).devicePointer


def _unpin(runtime: Any, array: np.ndarray) -> None:
    runtime.deviceSynchronize()
    runtime.hostUnregister(array.ctypes.data)


class Span:
    """Its start lies on an NVIDIA GPU, and both parts are multiples of 2 MiB. CuPy lacks these calls."""

    def __init__(self, index: int, size: int, resident: int) -> None:
        driver, start, none = _driver(), c_uint64(), c_uint64(0)
        with ExitStack() as undo:
            _call("cuMemAddressReserve", byref(start), c_size_t(size), c_size_t(0), none, none)
            undo.callback(driver.cuMemAddressFree, start, c_size_t(size))
            for place, own, first, end in ((_ON_DEVICE, index, 0, resident), (_ON_HOST, 0, resident, size)):
                # CUmemAllocationProp: the kind, no handle to share, and the location.
                properties = (c_int * 8)(_PINNED, 0, place, own)
                for offset in range(first, end, _PIECE):
                    handle, piece = (
                        c_uint64(),
                        (c_uint64(start.value + offset), c_size_t(min(_PIECE, end - offset))),
                    )
                    _call("cuMemCreate", byref(handle), piece[1], properties, none)
                    undo.callback(driver.cuMemRelease, handle)
                    _call("cuMemMap", *piece, c_size_t(0), handle, none)
                    undo.callback(driver.cuMemUnmap, *piece)
            _call(
                "cuMemSetAccess",
                start,
                c_size_t(size),
                (c_int * 3)(_ON_DEVICE, index, _READ_AND_WRITE),
                c_size_t(1),
            )
            undo.callback(driver.cuCtxSynchronize)
            self.ptr = start.value
            weakref.finalize(self, undo.pop_all().close).atexit = False
