"""Operators that are described in Python: a user's own, and those of a runtime that are written in the same way.

A description runs once, while a model is read, and leaves its arithmetic in the graph as data.
"""
