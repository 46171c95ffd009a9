"""Proof bundles: writing them, and checking them without the code that searches and decides."""
