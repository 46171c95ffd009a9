"""A QONNX model as hls4ml 1.3 builds it for Vitis or Vivado: in fixed point, with every type a claim.

`cleanup` names the nodes as qonnx would, `parsing` makes hls4ml's layers of them, `scales` and `fusion` rewrite those,
and `building` writes each as operators.
"""

from .building import build
from .datapath import Register

__all__ = ["Register", "build"]
