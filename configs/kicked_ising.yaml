# IBM's 127-qubit kicked Ising experiment: Kim et al., Nature 618, 500 (2023).
# The magnetisation comes out exact, because no qubit's light cone is wider than 19.
# Expected values: Begusic and Chan, github.com/tbegusic/arxiv-2308.05077-data (MIT).
circuit:
  qubits: 127
  edges: {heavy_hex: 127}
  gates:
    - {repeat: 5, gates: [{rx: all, params: theta}, {rzz: edges, params: -pi/2}]}
method: auto
sweep: {theta: {from: 0, to: pi/2, points: 9}}
outputs: {magnetisation: {expectation: {mean: Z}}}
expect:
  magnetisation:
    values: [1, 0.979835652597, 0.904842707467, 0.731464055829, 0.452803869173,
             0.180316787629, 0.037262778587, 0.002936358675, 0]
    atol: 1e-9
