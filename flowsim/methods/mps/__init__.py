"""Matrix product states, on CPUs and GPUs.

A state is a chain of tensors, one for each *site*, with indices (left bond, qubit's bit, right bond). Their
product is the state. Bond k lies to the left of site k. A qubit is not a site: `Router` says where each is.
In every matrix over several sites, the leftmost site is the index's highest bit.
"""
