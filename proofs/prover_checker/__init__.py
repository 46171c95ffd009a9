"""Accepts or rejects the evidence for claims about an integer program.

It imports only the standard library, numpy and z3. Start at `evidence.py`, and then `checker.py`.
"""
