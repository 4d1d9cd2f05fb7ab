"""What this machine has for flowsim, what it lacks, and whether each engine gives known answers."""
