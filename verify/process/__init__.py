"""Warm, supervised and contained child processes."""
