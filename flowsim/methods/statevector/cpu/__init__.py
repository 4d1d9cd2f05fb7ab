"""The CPU backend: LLVM IR with explicit vectors.

The state is an array of cells. A cell is a vector of real parts and then a vector of imaginary parts.
"""
