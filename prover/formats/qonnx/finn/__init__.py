"""FINN's hardware nodes. The types that they declare are claims."""

from . import activations, streams
from .unit import kind_of

TRANSLATORS = activations.TRANSLATORS | streams.TRANSLATORS

__all__ = ["TRANSLATORS", "kind_of"]
