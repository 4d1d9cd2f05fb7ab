# The ground energy of two coupled spins, found by an optimiser.
parameters:
  theta: {size: 3, uniform: [0, 1]}   # starting values, drawn from the seed
circuit:
  qubits: 2
  gates:
    - {ry: 0, params: theta(0)}
    - cx: [0, 1]
    - {ry: 0, params: theta(1)}
    - {ry: 1, params: theta(2)}

outputs:
  energy: {expectation: -Z0 Z1 - X0 - X1}   # or {file: NAME}, with a term on each line

minimize: {output: energy, over: [theta]}

expect:
  energy: {value: -sqrt(5), atol: 1e-7}
