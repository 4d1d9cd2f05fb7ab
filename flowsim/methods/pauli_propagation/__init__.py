"""`method: pauli_propagation`: an observable is carried back to the start as a sum of Pauli strings.

`transfer` turns gates and channels into rotations and transfer matrices, `program` moves the Clifford ones
out of the way, and a `Store` carries the terms through the rest: in `cpu`, `gpu` or `cupauliprop`.
"""
