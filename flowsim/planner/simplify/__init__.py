"""Replaces a wide circuit by narrow ones that give the same outputs.

Every output is read through probes: a Pauli on a qubit, or a classical bit. Each probe has a light cone.
Probes whose cones do not meet are independent, so idle qubits and unconnected parts are just the simplest
cases of one rule.
"""
