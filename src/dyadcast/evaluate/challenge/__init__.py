"""The DYAD'21 challenge: its file format, and its scores as the official kit computes them."""
