# The expected cut of one QAOA layer on the Petersen graph, over a 21×21 grid of angles.
parameters: {gamma: 0.5, beta: 0.3}
circuit:
  qubits: 10
  edges: petersen.edges
  gates:
    - h: all
    - {rzz: edges, params: -gamma}
    - {rx: all, params: 2*beta}

outputs:
  cut: {expectation: maxcut}

sweep:
  gamma: {from: 0, to: pi, points: 21}
  beta: {from: 0, to: pi/2, points: 21}

expect:
  # The closed form for 15 edges, three at each vertex, and no triangle.
  cut: {value: 7.5*(1 + sin(4*beta)*sin(gamma)*cos(gamma)**2), atol: 1e-10}
