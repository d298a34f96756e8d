"""The verifier over HTTP, for trainers."""
