import platform
import re
from functools import reduce

import llvmlite.binding as llvm
import numpy as np
import pytest
from qiskit.quantum_info import SparsePauliOp
from scipy.sparse.linalg import expm_multiply

import flowsim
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


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
@pytest.mark.parametrize(("precision", "within"), [("double", 1e-12), ("single", 1e-5)])
def test_terms_that_cancel_on_some_runs_multiply_alike_at_any_vector_width(
    vector_bytes, precision, within, monkeypatch
):
    monkeypatch.setattr("flowsim.methods.statevector.cpu.backend.host_vector_bytes", lambda: vector_bytes)
    qubits = 10
    terms = [(two, [k, k + 1], 0.3) for k in range(qubits - 1) for two in ("XX", "YY", "ZZ")]
    terms += [("XY", [1, 8], 0.4), ("YX", [1, 8], -0.4), ("XZX", [7, 4, 9], 0.2), ("XX", [7, 9], 0.2)]
    hamiltonian = SparsePauliOp.from_sparse_list(terms, qubits)
    config = {
        "name": f"width{vector_bytes}",
        "observables": {"H": hamiltonian},
        "circuit": {"qubits": qubits, "gates": [{"ry": "all", "params": 1}, {"evolve": "H", "time": 0.7}]},
        "outputs": {"psi": {"state": True}},
        "method": "statevector",
        "device": "cpu",
        "precision": precision,
    }
    start = reduce(np.kron, [np.array([np.cos(0.5), np.sin(0.5)])] * qubits)
    exact = expm_multiply(-0.7j * hamiltonian.to_matrix(sparse=True), start)
    assert np.linalg.norm(flowsim.evaluate(config)["psi"].value[0] - exact) < within
