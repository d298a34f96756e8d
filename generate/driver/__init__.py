"""One command's hold on a run: its settings, its log, the effects of its searches, and its status."""
