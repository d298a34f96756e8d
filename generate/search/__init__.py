"""One search: its loop, its two interfaces, the beam, the bank and sweeps. It knows no Ray and no model."""
