# A circuit that checks itself: one layer of QAOA on a ring has a closed form.
circuit:
  qubits: 8
  edges: {grid: [1, 8], periodic: true}
  gates:
    - h: all
    - {rzz: edges, params: -gamma}
    - {rx: all, params: pi/4}

outputs:
  cut: {expectation: maxcut}

sweep: {gamma: {from: 0, to: pi, points: 21}}
expect:
  cut: {value: 4 + 2*sin(2*gamma), atol: 1e-10}     # a miss exits 4
budget: {time: 5 min}
