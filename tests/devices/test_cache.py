"""Whatever is wrong with the kernel cache costs a compilation, never the run or its answer."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from flowsim.circuit.operations import Block, Gate
from flowsim.devices.cache import KernelCache
from flowsim.devices.compiler import Compiler, Source
from flowsim.devices.kernels import GpuCompiler
from flowsim.devices.presets import GPU_PRESETS
from flowsim.methods.runner import Settings
from flowsim.methods.statevector.engine import open_engine
from tests.devices.dry_gpu import DryGpu

CODE = bytes(range(256)) * 4


class Upper(Compiler):
    def _compile(self, text):
        return text.upper().encode()

    def _load(self, code):
        return code.decode()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWSIM_CACHE_DIR", str(tmp_path / "not" / "yet"))
    return tmp_path / "not" / "yet"


def compilations(target="card", text="kernel"):
    """Builds as a new process would, and checks the code."""
    compiler = Upper(target)
    assert compiler.build([Source(text, lambda: text)] * 2) == [text.upper()] * 2
    return compiler.compilations


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_a_kernel_is_compiled_once_for_each_text_and_target(folder):
    assert [compilations(), compilations()] == [1, 0]
    assert [compilations(text="other"), compilations(target="other"), compilations()] == [1, 1, 0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[:20],
        lambda stored: stored[:-1],
        lambda stored: stored + b"\0",
        lambda stored: stored[:-1] + b"?",
        lambda stored: bytes(len(stored)),
    ],
    ids=["empty", "cut in the checksum", "cut in the code", "longer", "one byte", "zeros"],
)
def test_a_damaged_entry_is_compiled_again_and_mended(folder, damage):
    compilations()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_an_entry_under_the_name_of_another_is_not_taken(folder):
    cache = KernelCache()
    cache.write("one", CODE)
    (folder / "one.kernel").rename(folder / "two.kernel")
    assert cache.read("two") is None


def test_a_folder_in_the_place_of_an_entry_leaves_nothing_behind(folder):
    compilations()
    (entry,) = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    assert compilations() == 1
    assert list(folder.iterdir()) == [entry]


def test_a_cache_that_cannot_be_made_costs_only_compilations(folder):
    folder.parent.write_text("a file is in the way")
    assert [compilations(), compilations()] == [1, 1]


def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    compilations()
    # Permissions would not stop root, who runs the tests in a container.
    for owner, name in ((os, "utime"), (Path, "write_bytes"), (Path, "unlink")):
        monkeypatch.setattr(owner, name, refuse)
    assert [compilations(), compilations(text="new"), compilations(text="new")] == [0, 1, 1]


def test_a_full_disk_is_not_left_fuller(folder, monkeypatch):
    def write_half(path, data, write=Path.write_bytes):
        write(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert compilations() == 1
    assert not list(folder.iterdir())


def test_the_cache_stays_within_its_limit_and_keeps_what_is_used(folder):
    cache = KernelCache(limit=40 * len(CODE))
    cache.write("used", CODE)
    (folder / "notes.txt").write_text("")
    for number in range(200):
        cache.write(str(number), CODE)
        # File times are too coarse to order writes this quick.
        os.utime(folder / f"{number}.kernel", (number, number))
        os.utime(folder / "used.kernel", (0, 0))
        assert cache.read("used") == CODE
        assert size_of(folder) <= 40 * len(CODE)
    assert cache.read("199") == CODE and cache.read("0") is None
    assert (folder / "notes.txt").exists()


def test_an_entry_that_another_run_removes_does_not_stop_the_trimming(folder):
    folder.mkdir(parents=True)
    (folder / "gone.kernel").symlink_to(folder / "nowhere")
    cache = KernelCache(limit=10 * len(CODE))
    for number in range(30):
        cache.write(str(number), CODE)
    assert len(list(folder.iterdir())) <= 11


def test_runs_that_write_trim_and_read_at_once_never_get_a_wrong_entry(folder):
    def work(_):
        cache, hits = KernelCache(limit=40 * 64 * len(CODE)), 0
        for turn in range(150):
            key, code = str(turn % 50), bytes([turn % 50]) * 64 * len(CODE)
            cache.write(key, code)
            found = cache.read(key)
            assert found in (code, None)
            hits += found == code
        return hits

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert not list(folder.glob("*.partial*"))


def test_kernels_of_one_identity_have_one_text():
    """Else the cache would hand one circuit, precision or GPU the kernel of another."""
    texts = {}

    class Checking(DryGpu):
        def build(self, sources, threads=1):
            for source in sources:
                assert texts.setdefault(source.identity, source.text()) == source.text()
            return super().build(sources)

    h100 = GPU_PRESETS["h100"]
    for gpu in (h100, replace(h100, block_threads=256), replace(h100, shared_bytes=48 << 10)):
        for precision in ("double", "single"):
            engine = open_engine(Settings(precision=precision, repeats=1 << 60), Checking(gpu))
            for qubits, name in ((16, "cx"), (16, "cz"), (17, "cz")):
                gates = [Gate("ry", (qubit,), (0.3,)) for qubit in range(qubits)]
                gates += [Gate(name, (qubit - 1, qubit)) for qubit in range(1, qubits)]
                engine.start(qubits).apply(Block(gates * 2), {})
    assert len(texts) >= 6


def test_each_architecture_has_its_own_entries():
    pytest.importorskip("cupy")
    assert (
        len({GpuCompiler(GPU_PRESETS[name])._target for name in ("a100-40gb", "h100", "h200", "mi300x")}) == 3
    )
