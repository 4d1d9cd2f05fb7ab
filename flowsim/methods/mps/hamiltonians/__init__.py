"""Hamiltonians on a chain: as an MPO for DMRG, and as a splitting for evolution."""
