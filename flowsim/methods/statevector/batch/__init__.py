"""Many small states at once: the points of a sweep, the shifts of a gradient, or noisy trajectories.

A `Script` lists all that happens to one *member* of a batch, from its angles to the numbers read from it.
A CPU gives whole members to its threads, and a GPU takes each step for all members in one launch.
No sum spans two members, so a member's numbers do not depend on its batch.
"""
