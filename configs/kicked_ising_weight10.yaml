# A weight-10 observable of IBM's kicked Ising experiment: Kim et al., Nature 618, 500 (2023).
# Its light cone has 37 qubits, so this takes an MPS, which truncates and says so.
# The exact value is 0.3175: Begusic and Chan, github.com/tbegusic/arxiv-2308.05077-data (MIT).
parameters: {theta: 3*pi/8}
circuit:
  qubits: 127
  edges: {heavy_hex: 127}
  gates:
    - {repeat: 5, gates: [{rx: all, params: theta}, {rzz: edges, params: -pi/2}]}
method: mps
mps: {max_bond: 32}
outputs:
  weight10: {expectation: Z8 Y9 Z12 X13 Z17 Z28 X29 Y30 X31 Z32}
expect:
  weight10: {min: -1, max: 1}
