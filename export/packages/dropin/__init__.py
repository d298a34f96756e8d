"""The code that is copied into each kernel package. It runs there, without kernelgrove."""
