"""ONNX models, as onnxruntime's CPU kernels run them where their products are exact."""

from .reader import parse

__all__ = ["parse"]
