"""The graph, its lowering to stages, and the exact interpreter."""
