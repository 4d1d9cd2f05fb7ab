"""The state vector on cuStateVec.

The library holds the amplitudes, applies every gate, draws shots and evaluates Pauli strings. Whatever else
reads a state (marginals, entropies, files, gradients) is the native engine's code, on the library's memory.
A qubit's wire, and its slot, are always its own number.
"""
