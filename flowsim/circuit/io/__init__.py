"""Readers of circuits, tables, Pauli sums and saved states."""
