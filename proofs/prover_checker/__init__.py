"""Accepts or rejects evidence about an integer program. Start at `evidence.py`, and then `checker.py`."""
