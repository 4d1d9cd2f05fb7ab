"""The PennyLane device `flowsim.qubit`. It needs the `pennylane` extra."""
