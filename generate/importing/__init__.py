"""Kernels that were made elsewhere, verified into a run."""
