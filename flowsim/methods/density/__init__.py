"""Density matrices, as vectors on twice the qubits of a state-vector engine.

Entry (row, column) of n qubits has the index `row << n | column`: qubit k of the vector is qubit k of the
column, and qubit n + k that of the row.
"""
