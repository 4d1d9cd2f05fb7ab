// Sends the state ry(theta)|0> from `message` to `bob`, with two measurements and their corrections.
OPENQASM 3.0;
include "stdgates.inc";

input float theta;
qubit message;
qubit alice;
qubit bob;
bit[2] sent;
bit received;

ry(theta) message;
h alice;
cx alice, bob;

cx message, alice;
h message;
sent[0] = measure message;
sent[1] = measure alice;
if (sent[1]) x bob;
if (sent[0]) z bob;

received = measure bob;
