"""Overlaps of two chains whose sites hold the same qubits."""

import math

import numpy as np

from flowsim.methods.mps.chain import Chain


def overlap(bra: Chain, ket: Chain) -> complex:
    algebra = bra.algebra
    environment = algebra.upload(np.ones((1, 1), np.complex128))
    for site in range(len(bra.tensors)):
        ours, theirs = bra.tensor(site), ket.tensor(site)
        half = algebra.matmul(environment, theirs.reshape(len(theirs), -1)).reshape(-1, theirs.shape[2])
        environment = algebra.matmul(ours.reshape(-1, ours.shape[2]), half, "left")
    return complex(algebra.device.to_host(environment).item())


def distance_between(one: Chain, other: Chain) -> float:
    """The norm of the difference of the normalised states, global phase included."""
    cosine = overlap(one, other).real / math.sqrt(overlap(one, one).real * overlap(other, other).real)
    return math.sqrt(2 * max(1 - cosine, 0.0))
