"""One search: its loop, its two interfaces, the beam and the bank. It knows no Ray and no model."""
