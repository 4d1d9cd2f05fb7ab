import pytest

from flowsim.codes import Code
from flowsim.devices.machine import this_machine
from flowsim.errors import ConfigError
from flowsim.planner.machine_file import described_machine
from flowsim.records.text import GIB


def described(tmp_path, text):
    path = tmp_path / "node.yaml"
    path.write_bytes(text.encode())
    return described_machine(str(path))


def test_this_machine_counts_the_process_within_its_limit():
    machine = this_machine()
    assert 0 < machine.process_bytes <= machine.host_limit_bytes <= machine.host_total_bytes


@pytest.mark.parametrize(
    ("name", "gibibytes"),
    [("a100-40gb", 40), ("A100-80GB", 80), ("h100", 80), ("h200", 141), ("mi250x", 64), ("mi300x", 192)],
)
def test_a_preset_has_a_little_less_than_its_nominal_memory(name, gibibytes):
    assert 0.98 * gibibytes * GIB < described_machine(name).gpus[0].free_bytes <= gibibytes * GIB


def test_a_file_describes_a_host_and_its_gpus(tmp_path):
    machine = described(tmp_path, "\ufeffcores: 64\r\nhost_memory: 0.5 TiB\r\ngpu: MI300X\r\ngpus: 4\r\n")
    assert (machine.name, machine.cores, machine.host_limit_bytes) == ("node", 64, 512 * GIB)
    assert [(gpu.index, gpu.platform) for gpu in machine.gpus] == [(index, "rocm") for index in range(4)]


def test_a_gpu_may_be_given_by_its_memory_alone(tmp_path):
    machine = described(tmp_path, "device_memory: 24GB")
    assert machine.gpus[0].free_bytes == 24 * 10**9 and machine.prefers_gpu


@pytest.mark.parametrize(
    ("text", "code", "line", "hint"),
    [
        ("cores: 4\nhost_memroy: 8 GiB", Code.UNKNOWN_KEY, 2, "host_memory"),
        ("host_memory: 80%", Code.VALUE, 1, "GiB"),
        ("host_memory: 64", Code.VALUE, 1, "GiB"),
        ("host_memory: 8 GiB\ngpu: v100", Code.VALUE, 2, "h100"),
        ("host_memory: 8 GiB\ngpus: 2", Code.MISSING_KEY, 2, "device_memory"),
        ("cores: 4", Code.MISSING_KEY, 1, "host_memory"),
    ],
)
def test_a_fault_in_a_machine_file_is_placed(tmp_path, text, code, line, hint):
    with pytest.raises(ConfigError) as caught:
        described(tmp_path, text)
    (finding,) = caught.value.diagnostics
    assert (finding.code, finding.place.line) == (code, line) and hint in finding.help


def test_a_mistyped_preset_gets_a_suggestion():
    with pytest.raises(ConfigError, match="did you mean `mi300x`"):
        described_machine("mi300")
