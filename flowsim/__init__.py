"""Quantum-circuit experiments from a YAML file."""
