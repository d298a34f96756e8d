"""What runs in the process of a candidate, beside its code."""
