# One layer of QAOA on a ring, over a grid of its two angles.
parameters: {gamma: 0, beta: 0}
circuit:
  qubits: 6
  edges: [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [5, 0]]   # or a file, with a pair on each line
  gates:
    - h: all
    - {rzz: edges, params: -gamma}
    - {rx: all, params: 2*beta}

outputs:
  cut: {expectation: maxcut}

sweep:                          # parameters, or any key by its dotted path
  gamma: {from: 0, to: pi/2, points: 5}
  beta: [pi/16, pi/8, pi/4]

expect:
  cut: {value: 3 + 1.5*sin(4*beta)*sin(2*gamma), atol: 1e-10}
