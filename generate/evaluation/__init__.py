"""Scores models: draws independent answers to each problem, verifies them, and counts them all."""
