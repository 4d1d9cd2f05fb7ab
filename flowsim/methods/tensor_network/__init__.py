"""`method: tensor_network`: each number is one exact contraction, along a path that cotengra finds.

`queries` says which networks a task needs, `building` makes them, `search` finds their paths, `schedule`
turns a path into matrix products, and `contraction` carries those out.
"""
