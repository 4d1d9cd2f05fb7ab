"""Qiskit's SamplerV2."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from qiskit.primitives import BaseSamplerV2, BitArray, DataBin, PrimitiveResult, SamplerPubResult
from qiskit.primitives.containers import SamplerPub

from flowsim.adapting import Simulator
from flowsim.qiskit.jobs import Job, converted, described, rows_of


class Sampler(BaseSamplerV2):  # type: ignore[misc]
    def __init__(
        self, *, default_shots: int = 1024, noise_model: Any = None, seed: Any = None, **keys: Any
    ) -> None:
        self.default_shots = default_shots
        self._simulator = Simulator(keys, noise_model, seed, None)

    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> Job:
        coerced = [SamplerPub.coerce(pub, self.default_shots if shots is None else shots) for pub in pubs]
        return Job(lambda: PrimitiveResult(list(map(self._result, coerced)), metadata={"version": 2}))

    def _result(self, pub: Any) -> Any:
        circuit, rows, columns = pub.circuit, rows_of(pub), {}
        registers = {one.name: [circuit.find_bit(bit).index for bit in one] for one in circuit.cregs}
        packed = {
            name: np.zeros((len(rows), pub.shots, -(-len(bits) // 8)), np.uint8)
            for name, bits in registers.items()
        }
        measured = {"bits": list(range(circuit.num_clbits))}
        is_asked = len(rows) and any(registers.values())
        for row, shots, column in (
            self._simulator.shots(converted(circuit), measured, rows, pub.shots) if is_asked else ()
        ):
            columns[id(column)] = column
            for name, bits in registers.items():
                packed[name][row] = np.packbits(shots[:, bits], axis=1, bitorder="little")[:, ::-1]
        arrays = {
            name: BitArray(own.reshape(*pub.shape, *own.shape[1:]), len(registers[name]))
            for name, own in packed.items()
        }
        metadata = {"shots": pub.shots, "circuit_metadata": circuit.metadata} | described(
            list(columns.values())
        )
        return SamplerPubResult(DataBin(**arrays, shape=pub.shape), metadata)
