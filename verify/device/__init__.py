"""Tensors, shared memory and clocks, the same on the CPU and on CUDA. Used by the referee and the candidate."""
