"""Expectations, probabilities, shots and entropies of a chain."""
