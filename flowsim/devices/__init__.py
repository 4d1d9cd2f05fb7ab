"""CPUs and GPUs: limits, the allocation ledger, compiling and launching."""
