"""cuPauliProp through its lowest bindings, with its gates and buffers made beforehand."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from flowsim.circuit.pauli import PauliString

CAPACITY, WORKSPACE_BYTES, REAL_64 = 3 << 27, 24 << 30, 1
SETTINGS = [(encoding, order) for encoding in (0, 1) for order in (0, 1)]
"""Its two encodings, each with and without its own order of the terms."""


def propagation(
    terms: dict[PauliString, float],
    rotations: list[tuple[PauliString, float]],
    least: float,
    setting: tuple[int, int],
    made: ExitStack,
) -> Callable[[], float]:
    """The qubits are numbered afresh, so that the strings are as short as can be."""
    import cupy
    from cuquantum.bindings import cupauliprop as library

    used = sorted({qubit for one in (*terms, *dict(rotations)) for qubit, _ in one.factors()})

    def spelled(string: PauliString) -> tuple[list[int], list[int]]:
        return [used.index(qubit) for qubit, _ in string.factors()], [
            "IXYZ".index(one) for _, one in string.factors()
        ]

    def kept(thing: int, destroy: Callable[[int], None]) -> int:
        made.callback(destroy, thing)
        return thing

    (encoding, order), handle = setting, kept(library.create(), library.destroy)
    width = library.get_num_packed_integers_per_pauli_string(len(used))
    buffers = [(cupy.empty((CAPACITY, width), np.uint64), cupy.empty(CAPACITY)) for _ in range(2)]
    scratch = cupy.empty(WORKSPACE_BYTES, np.uint8)
    expansions = [
        kept(
            library.create_pauli_expansion(
                handle,
                len(used),
                encoding,
                strings.data.ptr,
                strings.nbytes,
                numbers.data.ptr,
                numbers.nbytes,
                REAL_64,
                0,
                0,
                0,
            ),
            library.destroy_pauli_expansion,
        )
        for strings, numbers in buffers
    ]
    workspace = kept(library.create_workspace_descriptor(handle), library.destroy_workspace_descriptor)
    gates = [
        kept(
            library.create_pauli_rotation_gate_operator(handle, angle, len(qubits), qubits, letters),
            library.destroy_operator,
        )
        for string, angle in reversed(rotations)
        for qubits, letters in [spelled(string)]
    ]
    cutoff, strategy = library.CoefficientTruncationParams(), library.TruncationStrategy()
    cutoff.cutoff = least
    strategy.strategy, strategy.param_struct = (
        library.TruncationStrategyKind.TRUNCATION_STRATEGY_COEFFICIENT_BASED,
        cutoff.ptr,
    )
    made.callback(lambda: (buffers.clear(), cutoff))
    qubits, letters = zip(*map(spelled, terms), strict=True)
    listed = (
        [one for own in letters for one in own],
        [one for own in qubits for one in own],
        list(map(len, qubits)),
    )
    coefficients, (value, exponent) = np.array(list(terms.values())), np.zeros((2, 1))

    def view_of(expansion: int) -> int:
        count = library.pauli_expansion_get_num_terms(handle, expansion)
        return library.pauli_expansion_create_contiguous_view(handle, expansion, 0, count) if count else 0

    def run() -> float:
        source, target = expansions
        library.workspace_set_memory(
            handle,
            workspace,
            library.Memspace.DEVICE,
            library.WorkspaceKind.WORKSPACE_SCRATCH,
            scratch.data.ptr,
            scratch.nbytes,
        )
        library.pauli_expansion_populate_from_lists(
            handle, *listed, coefficients.ctypes.data, len(terms), source, 0
        )
        for gate in gates:
            if not (view := view_of(source)):
                return 0.0
            library.pauli_expansion_view_compute_operator_application(
                handle, view, target, gate, 1, order, 0, 1, [strategy], workspace, 0
            )
            library.destroy_pauli_expansion_view(view)
            source, target = target, source
        if not (view := view_of(source)):
            return 0.0
        library.pauli_expansion_view_compute_trace_with_zero_state(
            handle, view, value.ctypes.data, exponent.ctypes.data, workspace, 0
        )
        cupy.cuda.runtime.deviceSynchronize()
        library.destroy_pauli_expansion_view(view)
        return float(value[0] * 2 ** exponent[0])

    def run_if_it_fits() -> float:
        try:
            return run()
        except library.cuPauliPropError as error:
            if "INSUFFICIENT" not in str(error):
                raise
            return float("nan")

    return run_if_it_fits
