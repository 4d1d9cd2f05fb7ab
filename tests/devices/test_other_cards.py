"""Cards that are not at hand, as CuPy and the vendors' documents describe them."""

from types import SimpleNamespace

import psutil
import pytest

from flowsim.devices import gpu, rates
from flowsim.records.text import GIB
from tests.commands import flowsim, write_config
from tests.emulated_gpu import GPU

PROPERTIES = {
    "name": b"a card",
    "gcnArchName": b"gfx90a:sramecc+:xnack-",
    "major": 8,
    "minor": 0,
    "totalGlobalMem": 64 * GIB,
    "sharedMemPerBlock": 65536,
    "sharedMemPerBlockOptin": 101376,
    "maxThreadsPerBlock": 1024,
    "multiProcessorCount": 104,
    "clockRate": 1_700_000,
    "memoryClockRate": 1_600_000,
    "memoryBusWidth": 4096,
    "pciBusID": 3,
}


def described(is_hip, index=0, **changes):
    runtime = SimpleNamespace(is_hip=is_hip, getDeviceProperties=lambda _: PROPERTIES | changes)
    stale = SimpleNamespace(attributes={"ClockRate": 1, "GlobalMemoryBusWidth": 0})
    return gpu._describe(
        SimpleNamespace(cuda=SimpleNamespace(runtime=runtime, Device=lambda _: stale)), index
    )


def test_an_amd_card_is_rated_by_its_properties_and_not_by_stale_attributes():
    card = described(is_hip=True)
    assert card.architecture == "gfx90a"
    # An MI210's data sheet gives 1.6 TB/s and 22.6 TFLOPS.
    assert card.bytes_per_second == pytest.approx(0.9 * 1.638e12, rel=0.01)
    assert 2 * card.double_fma_per_second == pytest.approx(22.6e12, rel=0.01)


def test_the_slices_of_one_card_are_told_apart(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b")
    assert described(False, 0).identity != described(False, 1).identity
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert described(False, 0).identity == described(False, 1).identity


def test_a_card_that_shares_the_hosts_memory_counts_the_file_cache_as_free(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=40 * GIB))
    runtime = SimpleNamespace(memGetInfo=lambda: (GIB, 64 * GIB), getDevice=int, setDevice=int)
    free = [
        gpu._free_bytes(runtime, described(False, integrated=flag)) - gpu.CONTEXT_BYTES for flag in (0, 1)
    ]
    assert free == [GIB, 40 * GIB]


def test_a_card_is_timed_once_and_a_figure_that_is_far_too_low_is_left_out(monkeypatch, tmp_path):
    monkeypatch.setenv("FLOWSIM_CACHE_DIR", str(tmp_path))
    timings = [{"double_fma_per_second": GPU.double_fma_per_second / 2, "single_fma_per_second": 1.0}]
    monkeypatch.setattr(rates, "_timed", lambda *_: timings.pop())
    for _ in range(2):
        card = rates.with_timed_rates(GPU)
        assert card.double_fma_per_second == GPU.double_fma_per_second / 2
        assert card.single_fma_per_second == GPU.single_fma_per_second


@pytest.mark.gpu
def test_the_timed_rates_are_near_those_of_the_clocks():
    import cupy

    nominal = gpu._describe(cupy, 0)
    for name, rate in rates._timed(nominal, with_memory=True).items():
        assert 0.3 < rate / getattr(nominal, name) < 1.5, name


@pytest.mark.slow
def test_slow_doubles_show_in_the_estimate(tmp_path):
    text = "circuit: {generator: quantum_volume, qubits: 29, depth: 200}\noutputs: {z: {expectation: Z0}}\n"

    def gain(card):
        double, single = (
            flowsim(
                "plan",
                write_config(tmp_path, f"{text}device: gpu\nprecision: {precision}"),
                "--machine",
                card,
                "--json",
                expect=0,
            ).json["points"][0]["estimated_seconds"]
            for precision in ("double", "single")
        )
        return double / single

    assert gain("h100") < 3 < 6 < gain("rtx4090")
