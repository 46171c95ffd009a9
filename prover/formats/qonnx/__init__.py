"""QONNX and FINN models, whose integers travel as floats. The ONNX reader does all that they share with it."""

from .reader import is_qonnx, read

__all__ = ["is_qonnx", "read"]
