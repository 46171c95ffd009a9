"""Why a claim fails on one input, whether that matters, and what to change. Nothing here is trusted."""
