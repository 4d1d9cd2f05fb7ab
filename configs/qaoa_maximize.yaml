# The top of that landscape, found by an optimiser in place of the sweep.
extends: qaoa_landscape.yaml
sweep: null
maximize: {output: cut, over: [gamma, beta]}

expect:
  cut: {value: 7.5 + 5/sqrt(3)}
