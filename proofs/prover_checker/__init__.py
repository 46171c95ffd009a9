"""Accepts or rejects the evidence for claims about an integer program.

It shares no code with the prover, and imports only the standard library, numpy and z3. Start at
`evidence.py`, which says what is checked, and then `checker.py`.
"""
