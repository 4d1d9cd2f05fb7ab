import platform
import re

import llvmlite.binding as llvm
import pytest

from flowsim.methods.statevector.cpu.ir import Vector
from flowsim.methods.statevector.cpu.stage_code import generic_text
from flowsim.methods.statevector.tuning import cpu_tuning


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_vectors_are_spilled_to_aligned_slots():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    tuning = cpu_tuning("double", 32)
    module = llvm.parse_assembly(generic_text(Vector.of("double", tuning.lanes), tuning))
    assembly = llvm.Target.from_default_triple().create_target_machine("haswell").emit_assembly(module)
    assert set(re.findall(r"vmov(.)p[sd]\s+%ymm\d+, -?\d*\(%rsp\)", assembly)) == {"a"}
