# IBM's kicked Ising circuit on 127 qubits: Kim et al., Nature 618, 500 (2023).
parameters: {depth: 5}
circuit:
  qubits: 127
  edges: {heavy_hex: 127}
  gates:
    - repeat: depth
      gates: [{rx: all, params: theta}, {rzz: edges, params: -pi/2}]

outputs:
  z: {expectation: Z62, tolerance: 0.01}

sweep: {theta: {from: 0, to: pi/2, points: 17}}
