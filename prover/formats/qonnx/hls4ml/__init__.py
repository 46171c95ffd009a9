"""A QONNX model as hls4ml builds it."""

from .sums import accumulate, pool_budget

__all__ = ["accumulate", "pool_budget"]
