# QAOA for the largest cut of a random graph, at growing depth.
parameters:
  gamma: {size: p, uniform: [0.1, 0.5]}     # starting values, drawn from the seed
  beta: {size: p, uniform: [0.1, 0.5]}
circuit:
  qubits: 12
  edges: {regular: 3}
  gates:
    - h: all
    - repeat: p
      as: k
      gates:
        - {rzz: edges, params: -gamma(k)}
        - {rx: all, params: 2*beta(k)}

outputs:
  cut: {expectation: maxcut}

sweep: {p: [1, 2, 3, 4]}
maximize: {output: cut, over: [gamma, beta], warm_start: true}
