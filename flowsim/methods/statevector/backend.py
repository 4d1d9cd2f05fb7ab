"""What the engine needs of a device. A `buffer` holds amplitudes in the backend's own layout."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.devices.cache import digest
from flowsim.devices.compiler import Compiler
from flowsim.devices.device import Array, Device
from flowsim.methods.statevector.batch.script import LoadedScript, Script
from flowsim.methods.statevector.compile.passes import Pass
from flowsim.methods.statevector.tuning import Tuning
from flowsim.records.settings import Precision

Indices: TypeAlias = NDArray[np.int64]
Reals: TypeAlias = NDArray[np.float64]

REAL_TYPE: dict[Precision, str] = {"double": "float64", "single": "float32"}


@cache
def renderer_digest() -> str:
    """Covers all the code that writes kernels, so that a kernel's description can stand for its text."""
    files = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".cu"))
    return digest(*(path.read_text(encoding="utf-8") for path in files))


class Leaves(NamedTuple):
    """The runs of 2^bits amplitudes that are not all 0."""

    bits: int
    numbers: Indices
    bounds: Reals
    """The weight before each, and then the total."""


class Kernel(Protocol):
    """A pass, ready to run."""

    @property
    def specialised(self) -> bool: ...

    def run(self, buffer: Array, coefficients: np.ndarray) -> None: ...


class Backend(Protocol):
    device: Device
    tuning: Tuning
    precision: Precision

    @property
    def compiler(self) -> Compiler[Any]: ...

    def prepare(self, step: Pass, look_in_cache: bool) -> Kernel:
        """With no compiling for this pass: on generic code, or on specialised code from the cache."""

    def specialise(self, kernels: Sequence[Any]) -> None:
        """Move prepared passes to specialised code."""

    def read(self, buffer: Array, rows: Indices, columns: Indices, window: Array) -> None:
        """Set the complex128 `window[r, c]` to the amplitude at `rows[r] ^ columns[c]`."""

    def write(self, buffer: Array, rows: Indices, columns: Indices, window: Array) -> None:
        """The reverse of `read`."""

    def leaf_weights(self, buffer: Array, leaves: int, leaf_bits: int) -> Reals:
        """The squared norm of each run of 2^leaf_bits amplitudes."""

    def draw(
        self,
        buffer: Array,
        leaves: Leaves,
        places: Sequence[int | None],
        shots: int,
        rng: np.random.Generator,
    ) -> Indices:
        """The index of each shot, after `bits.moved_bits` with `places`. Equal indices stand together."""

    def load(self, script: Script, repeats: int) -> LoadedScript:
        """`repeats` is the number of members that it is expected to run in all."""

    def close(self) -> None: ...
