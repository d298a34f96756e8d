"""The code that is copied to the top of each collection. It runs there, without kernelgrove."""
