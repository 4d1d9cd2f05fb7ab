description: QAOA for MaxCut from one round to five, averaged over random 3-regular graphs.
parameters:
  gamma: {size: p, uniform: [0.4, 0.8]}
  beta: {size: p, uniform: [0.2, 0.5]}
circuit:
  qubits: 10
  edges: {regular: 3}
  gates:
    - h: all
    - repeat: p
      as: k
      gates: [{rzz: edges, params: -gamma(k)}, {rx: all, params: 2 * beta(k)}]
outputs:
  cut: {expectation: maxcut}
sweep:
  seed: {from: 1, to: 8, points: 8}
  p: [1, 2, 3, 4, 5]
maximize: {output: cut, warm_start: true}
summaries:
  average: {mean: cut, over: seed}
expect:
  # One round cuts 0.692 of the 15 edges of a graph with no triangle, and a little less of others.
  average: {min: 15 * (0.66 + 0.07 * sqrt(p - 1))}
