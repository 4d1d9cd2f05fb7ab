"""Methods that carry a state through the circuit.

Branches, noise trajectories, snapshots and adjoint gradients are written here once, over `protocol.State`.
"""
