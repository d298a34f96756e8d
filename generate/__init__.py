"""The search: problem sources, authors, prompts, budget and the Ray actors."""
