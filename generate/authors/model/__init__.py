"""A model as the author: prompts, replies, the budget, and two ways to reach it, an endpoint and batch files."""
