"""From the text of a candidate to its libraries, on any CPU."""
