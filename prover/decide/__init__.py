"""Decides claims, cheapest step first: bounds, Z3, search, and then exact methods."""
