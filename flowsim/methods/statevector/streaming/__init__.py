"""A state vector that is larger than its GPU.

Its start lies on the GPU if the driver allows, and the rest in pinned host memory. The GPU's kernels can read
both as they are; that is how outputs are taken. For gates it is cut into *chunks*, each the amplitudes at one
setting of the *outer* slots. A *leg* brings every chunk into a buffer on the card, applies all the gates that
need no outer qubit, and sends it back.
"""
