# One random circuit under rising bond caps. The low rungs come out labelled `truncated`, with a warning.
parameters: {tolerance: 1e-7}
circuit: {generator: brickwork, qubits: 16, depth: 6}
method: mps

outputs:
  middle: {expectation: Z7 Z8}

sweep:
  - {mps.max_bond: 8, tolerance: 0.1}
  - {mps.max_bond: 16, tolerance: 0.02}
  - {mps.max_bond: 32, tolerance: 0.002}
  - {mps.max_bond: 64, tolerance: 1e-7}

expect:
  middle: {value: -0.18686824659, atol: tolerance}   # by `method: statevector`
