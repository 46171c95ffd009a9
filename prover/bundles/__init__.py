"""Proof bundles: writing them, and tying what the checker accepts to a model and a question."""
