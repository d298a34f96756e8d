"""What is derived from run logs: the dataset, kernel packages and the report."""
