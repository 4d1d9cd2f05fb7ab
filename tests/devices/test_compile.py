"""Compiles the kernels for NVIDIA and AMD cards with the real compilers, and no GPU. Nothing is run."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from flowsim.circuit.operations import Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.devices import rates
from flowsim.devices.gpu import AMD_SHARED_BYTES
from flowsim.devices.kernels import GpuCompiler
from flowsim.devices.presets import GPU_PRESETS
from flowsim.errors import RunError
from flowsim.methods.mps.algebra import gpu as mps
from flowsim.methods.pauli_propagation import gpu as propagation
from flowsim.methods.runner import Settings
from flowsim.methods.statevector.engine import open_engine
from flowsim.methods.statevector.gpu.generic_code import generic_text
from flowsim.methods.statevector.tuning import batch_tuning, gpu_tuning
from tests import oracle
from tests.devices.dry_gpu import DryGpu, declared_limits

HIPRTC = os.environ.get("FLOWSIM_HIPRTC")
pytestmark = pytest.mark.skipif(
    not HIPRTC, reason="needs NVRTC and hiprtc: `.ci/run` installs them, and sets FLOWSIM_HIPRTC"
)

GPUS = {
    "sm_80": GPU_PRESETS["a100-80gb"],
    "sm_89": GPU_PRESETS["rtx4090"],
    "sm_90": GPU_PRESETS["h100"],
    "gfx90a": GPU_PRESETS["mi250x"],
    "gfx942": GPU_PRESETS["mi300x"],
    "gfx1100": GPU_PRESETS["rx7900xtx"],
}


def compile_for(gpu, text):
    compiler = GpuCompiler(gpu)
    if gpu.platform == "cuda":
        return compiler._compile(text)
    command = [sys.executable, Path(__file__).with_name("hiprtc.py"), HIPRTC, *compiler._options]
    return subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout


def texts_of(gpu, settings, qubits, gates):
    """What the state-vector engine asks to have compiled."""
    device = DryGpu(gpu)
    state = open_engine(settings, device).start(qubits)
    state.apply(Block(gates), {})
    state.expectations([PauliString(0, 1)])
    state.squared_norm()
    return device.texts


def generic_texts(gpu):
    settings = [Settings(precision=precision) for precision in ("double", "single")]
    blocks = [Gate("h", (0,))], [Gate("rxx", (0, 1), (1.0,))]
    texts = {text for one in settings for gates in blocks for text in texts_of(gpu, one, 2, gates)}
    for precision, dense, qubits in (("double", False, 9), ("double", True, 22), ("single", True, 12)):
        tuning = batch_tuning(gpu_tuning(precision, gpu), qubits, precision, gpu)
        texts.add(generic_text(precision, tuning, dense, batched=True))
    return texts


def specialised_texts(gpu, rng):
    """The first and last of a random circuit on 34 qubits, so that indices pass 32 bits."""
    for precision in ("double", "single"):
        gates = [Gate("ry", (qubit,), (0.3,)) for qubit in range(34)]
        # After two turns round a ring, what follows needs the whole state, and so is worth specialising.
        gates += [Gate("cx", (qubit % 34, (qubit + 1) % 34)) for qubit in range(68)]
        # Wider matrices go to BLAS, not to a pass.
        gates += [
            gate
            for gate in oracle.random_gates(34, 70, rng)
            if len(gate.targets) < 2 or len(gate.support) < 3
        ]
        texts = texts_of(gpu, Settings(precision=precision, repeats=1 << 60), 34, gates)
        passes = [text for text in texts if "run_pass" in text and "WORDS[" not in text]
        assert len(passes) > 1
        yield from (passes[0], passes[-1])


def amd_kernels(code):
    """The code object's own account of each kernel."""
    import msgpack

    notes = msgpack.Unpacker()
    notes.feed(code.partition(b"AMDGPU\0\0")[2])
    return {kernel[".name"]: kernel for kernel in next(notes)["amdhsa.kernels"]}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", GPUS)
def test_every_generic_kernel_and_some_specialised_ones_compile(architecture):
    gpu, rng = GPUS[architecture], np.random.default_rng(list(architecture.encode()))
    texts = [
        *generic_texts(gpu),
        *specialised_texts(gpu, rng),
        mps.kernel_source(),
        propagation.kernel_source(),
        rates.KERNELS,
    ]
    with ThreadPoolExecutor(2) as pool:
        codes = list(pool.map(lambda text: compile_for(gpu, text), texts))
    for text, code in zip(texts, codes, strict=True):
        limits = declared_limits(text)
        assert limits and all(b"\0%b\0" % name.encode() in code for name in limits), "names are not mangled"
        if gpu.platform == "rocm":
            kernels = amd_kernels(code)
            assert {name: one[".max_flat_workgroup_size"] for name, one in kernels.items()} == limits
            for name, one in kernels.items():
                # A pass asks for its tile at launch, and that may take all of the shared memory.
                assert one[".group_segment_fixed_size"] <= (0 if name == "run_pass" else AMD_SHARED_BYTES)


def test_no_file_of_kernels_is_left_out(pytestconfig):
    texts = [*generic_texts(GPUS["sm_90"]), mps.kernel_source(), propagation.kernel_source()]
    for path in (pytestconfig.rootpath / "flowsim").rglob("*.cu"):
        assert any(path.read_text(encoding="utf-8") in text for text in texts), path


def test_both_compilers_refuse_a_broken_kernel(capfd):
    text = 'extern "C" __global__ void broken() { undeclared(); }'
    with pytest.raises(RunError, match="undeclared"):
        compile_for(GPUS["sm_90"], text)
    with pytest.raises(subprocess.CalledProcessError):
        compile_for(GPUS["gfx942"], text)
    assert "undeclared" in capfd.readouterr().err
