"""Qiskit's primitives and backend, run by flowsim. Qiskit's conventions hold throughout.

Each takes the keys of a config, such as `device` and `budget`, and `noise_model`.
"""

from flowsim.qiskit.backend import Backend
from flowsim.qiskit.estimator import Estimator
from flowsim.qiskit.sampler import Sampler

__all__ = ["Backend", "Estimator", "Sampler"]
