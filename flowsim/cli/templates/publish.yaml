# An archive to go with a paper. Fill in the authors and the licence.
description: The CHSH correlation of a Bell pair, against the angle of one detector.
# authors: [your name]
# license: CC-BY-4.0
seed: 1
circuit:
  qubits: 2
  gates: [{h: 0}, {cx: [0, 1]}, {ry: 0, params: angle}]

outputs:
  chsh: {expectation: Z0 Z1 + X0 X1 + X0 Z1 - Z0 X1, shots: 500}

sweep: {angle: {from: 0, to: 2*pi, points: 16}}
expect:
  chsh: {value: 2*cos(angle) + 2*sin(angle)}
