"""Compiles LLVM IR for this processor, with no C compiler."""

import ctypes
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from flowsim.devices.compiler import Compiler


def host_vector_bytes() -> int:
    """64 with AVX-512, else 32: LLVM splits a vector that is wider than the hardware's."""
    return 64 if llvm.get_host_cpu_features().get("avx512f") else 32


class Library:
    """Loaded machine code, which lives as long as this object."""

    def __init__(self, jit: Any) -> None:
        self._jit = jit

    def address(self, name: str) -> int:
        return int(self._jit.get_function_address(name))

    def function(self, name: str, arguments: int) -> Callable[..., None]:
        """A function of 64-bit integers and pointers. Other threads run while it does."""
        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(self.address(name))


class LlvmCompiler(Compiler[Library]):
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._cpu, self._features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        super().__init__(
            f"llvmlite {llvmlite.__version__} {llvm.get_process_triple()} {self._cpu} {self._features}"
        )
        self._machine = self._new_machine()

    def _new_machine(self) -> Any:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(cpu=self._cpu, features=self._features, opt=2, jit=True)

    def _compile(self, text: str) -> bytes:
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
            module.verify()
            return bytes(self._machine.emit_object(module))

    def _load(self, code: bytes) -> Library:
        # A JIT takes its machine over, so each needs its own.
        jit = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._new_machine())
        jit.add_object_file(llvm.ObjectFileRef.from_data(code))
        jit.finalize_object()
        return Library(jit)
