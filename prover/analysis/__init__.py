"""Finds ranges, and the evidence for them. Nothing here is trusted: the checker stands behind it."""
