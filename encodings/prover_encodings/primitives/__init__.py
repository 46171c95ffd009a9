"""The closed set of primitives. Each is plain data, with an exact value, a range rule and a slope.

The checker has its own account of every one of them, so a new primitive needs one there too.
"""
