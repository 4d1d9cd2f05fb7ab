# The five panels of IBM's 127-qubit kicked Ising experiment: Kim et al., Nature 618, 500 (2023).
# The first four come out exact, by light cones and by contraction. The last has 20 steps, and takes a PEPS.
# Expected values: Begusic and Chan, github.com/tbegusic/arxiv-2308.05077-data (MIT).
parameters: {steps: 5, extra: 0}
circuit:
  qubits: 127
  edges: {heavy_hex: 127}
  gates:
    - {repeat: steps, gates: [{rx: all, params: theta}, {rzz: edges, params: -pi/2}]}
    - {repeat: extra, gates: [{rx: all, params: theta}]}
sweep: {theta: {from: 0, to: pi/2, points: 9}}

steps:
  magnetisation:
    outputs: {magnetisation: {expectation: {mean: Z}}}
    expect:
      magnetisation:
        values: [1, 0.9798356526, 0.9048427075, 0.7314640558, 0.4528038692,
                 0.1803167876, 0.0372627786, 0.0029363587, 0]
        atol: 1e-9
  weight10:
    outputs: {weight10: {expectation: Z8 Y9 Z12 X13 Z17 Z28 X29 Y30 X31 Z32}}
    expect:
      weight10:
        values: [0, -0.00060111, -0.0077148018, -0.0233922622, -0.0128408955,
                 0.0943014934, 0.3174750564, 0.7490256994, 1]
        atol: 1e-9
  weight17:
    outputs: {weight17: {expectation: X37 Z38 Z40 X41 Z42 X52 X56 X57 X58 X62 Z63 Z72 Y75 X79 Z80 Z90 Z91}}
    expect:
      weight17:
        values: [0, 0.0000001228, 0.0000029323, 0.0000305633, -0.0000436173,
                 -0.0073791329, -0.1334076356, -0.6151782938, -1]
        atol: 1e-9
  extra_rx:
    parameters: {extra: 1}
    outputs: {extra_rx: {expectation: X37 Y38 Y40 X41 Y42 X52 X56 X57 X58 X62 Y63 Y72 Z75 X79 Y80 Y90 Y91}}
    expect:
      extra_rx:
        values: [0, 0.0000000001, -0.0000000951, -0.0000117733, -0.0000845841,
                 -0.0016347636, -0.0651462378, -0.5164016332, -1]
        atol: 1e-9
  z62:
    parameters: {steps: 20}
    method: peps
    peps: {max_bond: 16}  # from π/4 to 3π/8 this is far too small, as the error bars show
    outputs: {z62: {expectation: Z62}}
    expect:
      z62:  # no exact value is known; theirs are good to about 0.01
        values: [1, 0.979, 0.849, 0.681, 0.269, 0.016, 0, 0, 0]
        atol: 0.3
