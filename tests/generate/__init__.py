"""A package, so that its tests share one Ray cluster, which ends with them."""
