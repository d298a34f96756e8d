"""Who writes the ideas and the kernels: a model, or the built-in rules."""
