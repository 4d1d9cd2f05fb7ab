"""The tiled state-vector engine.

Three names for a qubit keep its index spaces apart:

- a *qubit* is the circuit's;
- a *wire* is a qubit as it was numbered when a block began, so a swap only exchanges two qubits' wires;
- a *slot* is a bit of an amplitude's index in memory. A qubit with no slot yet is still 0.

A block goes through `structure`, `fusion`, `graph`, `schedule` and `stages`, and a backend renders the
passes. None of that sees a generic angle: `tape` records how the coefficients follow from them.
"""
