"""The kinds of output. Each is one module, and one row of `registry.py`.

Bitstrings here, and in every layer below the results, have the first bit on the left.
"""
