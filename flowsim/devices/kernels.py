"""Compiles and launches GPU kernels: NVRTC on CUDA and hiprtc on ROCm, both through CuPy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flowsim.codes import Code
from flowsim.devices.compiler import Compiler
from flowsim.errors import RunError
from flowsim.records.machine import Gpu

_MAX_THREADS = 1 << 28
_DEFAULT_SHARED_BYTES = 48 << 10
_MAX_THREADS_ATTRIBUTE, _MAX_SHARED_ATTRIBUTE = 0, 8


class Launch(NamedTuple):
    blocks: int
    threads: int
    shared_bytes: int = 0

    @classmethod
    def over(cls, units: int, threads: int, shared_bytes: int = 0) -> "Launch":
        """A block for each unit of work, up to a cap. The kernel strides over the rest, or is launched again.

        On ROCm a launch of 2^32 threads reports success and then hangs.

        >>> Launch.over(1 << 40, 256).blocks
        1048576
        """
        return cls(max(min(units, _MAX_THREADS // threads), 1), threads, shared_bytes)


class Module:
    """Loaded kernels and their constant memory."""

    def __init__(self, code: bytes) -> None:
        import cupy

        self._cuda = cupy.cuda
        self._module = cupy.cuda.function.Module()
        self._module.load(code)
        self._kernels: dict[tuple[str, int, int], Any] = {}
        self._constants: dict[str, int] = {}

    def write(self, name: str, numbers: np.ndarray) -> None:
        """Fill the start of a `__constant__` array for later launches. `numbers` is copied at once."""
        if name not in self._constants:
            self._constants[name] = self._module.get_global_var(name)
        runtime, stream = self._cuda.runtime, self._cuda.get_current_stream().ptr
        runtime.memcpyAsync(
            self._constants[name], numbers.ctypes.data, numbers.nbytes, runtime.memcpyHostToDevice, stream
        )

    def _kernel(self, name: str, threads: int, shared_bytes: int) -> Any:
        kernel, driver = self._module.get_function(name), self._cuda.driver
        if threads > (limit := driver.funcGetAttribute(_MAX_THREADS_ATTRIBUTE, kernel.ptr)):
            raise RunError.of(
                Code.ENGINE,
                f"the kernel `{name}` needs blocks of {threads} threads, but this GPU gives it {limit}",
                help="set `device: cpu`, and report this with the output of `flowsim doctor`",
            )
        # HIP needs no such request, and its setter fails for every value.
        if shared_bytes > _DEFAULT_SHARED_BYTES and not self._cuda.runtime.is_hip:
            driver.funcSetAttribute(kernel.ptr, _MAX_SHARED_ATTRIBUTE, shared_bytes)
        return kernel

    def launch(self, name: str, launch: Launch, arguments: Sequence[Any]) -> None:
        """Arguments are device arrays and Python integers, which arrive as 64 bits."""
        key = name, launch.threads, launch.shared_bytes
        if key not in self._kernels:
            self._kernels[key] = self._kernel(*key)
        self._kernels[key](
            (launch.blocks,), (launch.threads,), tuple(arguments), shared_mem=launch.shared_bytes
        )


class GpuCompiler(Compiler[Module]):
    def __init__(self, gpu: Gpu) -> None:
        from cupy_backends.cuda.api import runtime
        from cupy_backends.cuda.libs import nvrtc

        self._rtc, self._is_cuda = nvrtc, gpu.platform == "cuda"
        flag = "--gpu-architecture" if self._is_cuda else "--offload-arch"
        self._options = (f"{flag}={gpu.architecture}", "-std=c++17")
        # hiprtc's own version does not follow ROCm's releases.
        version = nvrtc.getVersion(), runtime.runtimeGetVersion()
        super().__init__(f"{gpu.platform} {version} {self._options}")

    def _compile(self, text: str) -> bytes:
        rtc = self._rtc
        program = rtc.createProgram(text, "flowsim.cu", (), ())
        try:
            rtc.compileProgram(program, self._options)
            # Under HIP, CuPy's getPTX returns the code object.
            return bytes(rtc.getCUBIN(program) if self._is_cuda else rtc.getPTX(program))
        except rtc.NVRTCError as error:
            raise RunError.of(
                Code.ENGINE,
                f"a kernel did not compile for {self._options[0]}: {rtc.getProgramLog(program).strip()}",
                help="check with `flowsim doctor` that the toolkit supports this GPU, or set `device: cpu`",
            ) from error
        finally:
            rtc.destroyProgram(program)

    def _load(self, code: bytes) -> Module:
        return Module(code)
