"""What the adapters for Qiskit and PennyLane share: a user's config keys, and rows of angles to run."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.api import judged
from flowsim.circuit.expression import Symbol
from flowsim.circuit.io.objects import MemoryFile, as_file
from flowsim.circuit.io.saved import dump_circuit
from flowsim.circuit.operations import Circuit
from flowsim.codes import Code
from flowsim.config.schema.root import METHOD_SECTIONS
from flowsim.errors import ConfigError, did_you_mean
from flowsim.outputs.tables import bit_rows
from flowsim.runtime.arrays import Column, Columns
from flowsim.runtime.evaluate import evaluate

ANGLES = "angles"
KEYS = (
    "method",
    "device",
    "engine",
    "precision",
    "budget",
    "trajectories",
    "noise",
    "bit_order",
    *METHOD_SECTIONS,
)
"""The keys of a config that an adapter takes."""


def angle(column: int) -> Symbol:
    return Symbol(f"{ANGLES}[{column}]")


def saved(circuit: Circuit) -> MemoryFile:
    return MemoryFile("saved", "circuit.json", dump_circuit(circuit).encode())


class Simulator:
    """Without a seed each has fresh randomness. Either way, no two calls share their draws."""

    def __init__(self, keys: Mapping[str, Any], noise_model: Any, seed: Any, tolerance: float | None) -> None:
        for key in keys.keys() - KEYS:
            help = did_you_mean(key, KEYS) or f"the keys are {', '.join(KEYS)}"
            raise ConfigError.of(
                Code.UNKNOWN_KEY, f"`{key}` is no key of a config that applies here", help=help
            )
        self.keys, self.tolerance, self.rng = dict(keys), tolerance, np.random.default_rng(seed)
        if noise_model is not None:
            if (
                model := as_file(noise_model) or (isinstance(noise_model, str | os.PathLike) and noise_model)
            ) is False:
                message = f"`noise_model` is a {type(noise_model).__name__}"
                raise ConfigError.of(
                    Code.USAGE, message, help="give Aer's NoiseModel, a backend, its properties or a file"
                )
            self.keys["noise"] = [{"model": model, "optional": True}, *keys.get("noise", ())]
        if isinstance(rules := self.keys.get("noise"), list):
            # One simulator serves many circuits, and not each has every gate.
            self.keys["noise"] = [
                {"optional": True, **rule} if isinstance(rule, dict) else rule for rule in rules
            ]

    def evaluate(
        self,
        circuit: MemoryFile,
        outputs: Mapping[str, Any],
        rows: NDArray[np.float64],
        gradient: bool = False,
        **keys: Any,
    ) -> Columns:
        """`rows` has a column for each `angle`. `keys` count where the user stated none."""
        config = keys | self.keys | {"circuit": circuit, "outputs": outputs}
        bindings = {ANGLES: rows} if rows.size else {}
        config["parameters"] = {ANGLES: [0.0] * rows.shape[1]} if rows.size else {}
        return judged(evaluate(config, bindings, (), [ANGLES] * gradient, int(self.rng.integers(1 << 62))))

    def shots(
        self, circuit: MemoryFile, measured: Mapping[str, list[int]], rows: NDArray[np.float64], shots: int
    ) -> Iterator[tuple[int, NDArray[np.uint8], Column]]:
        """For each row: its number, its shots in random order with a column a bit, and their source."""
        distinct, owners, repeats = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
        members = np.split(np.argsort(owners.ravel(), kind="stable"), repeats.cumsum()[:-1])
        # Equal rows would have equal draws, so they share one longer run.
        for times in np.unique(repeats).tolist():
            chosen = np.flatnonzero(repeats == times)
            column = self.evaluate(
                circuit, {"shots": {"counts": shots * times, **measured}}, distinct[chosen]
            )["shots"]
            for own, counts in zip(chosen, column.value, strict=True):
                outcomes = bit_rows(list(counts), len(next(iter(counts))))
                order = self.rng.permutation(np.repeat(np.arange(len(counts)), list(counts.values())))
                bits = outcomes[order, :: -1 if self.keys.get("bit_order") == "zero_right" else 1]
                yield from (
                    (row, part, column)
                    for row, part in zip(members[own].tolist(), np.split(bits, times), strict=True)
                )
