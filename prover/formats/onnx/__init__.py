"""ONNX models: what the file says, and what the standard fixes. A `Dialect` supplies the rest."""

from .reader import parse

__all__ = ["parse"]
