"""One state vector over 2^k MPI ranks.

Each rank holds a *shard*: the amplitudes at one setting of k *rank qubits*, as an ordinary state vector of
the others. A *position* is a qubit's number within that vector.

Rank 0 runs the experiment, and each call that it makes on the engine is an order that all ranks
carry out together. So no decision is ever taken twice, and none can be taken differently.
"""
