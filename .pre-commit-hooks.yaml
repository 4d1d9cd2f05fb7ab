- id: flowsim-lint
  name: flowsim lint
  description: Check flowsim configs and the files they name.
  language: python
  entry: flowsim lint
  # A change to a base or an input can break a config that did not change, so whole folders are checked.
  args: [.]
  pass_filenames: false
  files: \.(ya?ml|qasm|inc|paulis|edges|csv|txt|npy|npz)$
