"""Whole runs on the GPU at hand, through only the limits and routines that ROCm has, beside the CPU's."""

import numpy as np
import pytest

from flowsim.devices.gpu import AMD_LIMITS_VARIABLE
from flowsim.methods.mps import engine
from flowsim.methods.mps.algebra.gpu import GpuAlgebra
from tests.commands import flowsim, write_config

CONFIG = """\
circuit: {generator: brickwork, qubits: 16, depth: 11}
outputs:
  y: {expectation: {each: Y}}
  half: {entropy: [0, 1, 2, 3, 4, 5, 6, 7]}
  some: {amplitudes: ["0000000000000000", "0110100110010110"]}
"""


@pytest.fixture
def as_on_rocm(monkeypatch):
    import cupy
    import cupyx.cusolver

    monkeypatch.setenv(AMD_LIMITS_VARIABLE, "1")
    monkeypatch.setattr(engine, "CudaAlgebra", GpuAlgebra)
    # This is where CuPy's HIP build sends `eigh`.
    monkeypatch.setattr(cupy.linalg, "eigh", lambda matrix: cupyx.cusolver.syevj(matrix, "L", True))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "atol"),
    [
        ("method: statevector", 1e-10),
        ("method: statevector\nprecision: single", 1e-4),
        ("method: mps", 1e-7),
        ("method: mps\nmps: {svd: gesvd}", 1e-7),
        ("method: mps\nmps: {max_bond: 24}", 1e-7),
    ],
)
def test_the_gpu_gives_the_answers_of_the_cpu(as_on_rocm, tmp_path, settings, atol):
    def numbers(device):
        config = write_config(tmp_path, f"{CONFIG}{settings}\ndevice: {device}")
        point = flowsim("run", config, "--out", tmp_path / device, "--json", expect=0).json["points"][0]
        y, half, some = (point["outputs"][name]["value"] for name in ("y", "half", "some"))
        return np.hstack([y, half, *some.values()])

    np.testing.assert_allclose(numbers("gpu"), numbers("cpu"), atol=atol)
