"""A state vector that is larger than its GPU.

It lies in pinned host memory, which the GPU's kernels can read as it is; that is how outputs are taken. For
gates it is cut into *chunks*, each the amplitudes at one setting of the *outer* slots. A *leg* brings every
chunk to the card, applies all the gates that need no outer qubit, and sends it back.
"""
