"""The trusted side: reference, inputs, comparison and timing. Runs in the referee process."""
