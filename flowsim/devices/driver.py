"""Makes a CUDA context in the background. That takes the driver half a second, for which Python can go on."""

import ctypes
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread

_CONTROL = Path("/dev/nvidiactl")


@cache
def start_context(index: int) -> None:
    """The GPU's primary context, which CuPy then finds. Any fault is left for CuPy to meet and report."""

    def start() -> None:
        with suppress(OSError):
            driver, device, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
            if not driver.cuInit(0) and not driver.cuDeviceGet(ctypes.byref(device), index):
                driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)

    if _CONTROL.exists():
        Thread(target=start, name="flowsim-driver").start()
