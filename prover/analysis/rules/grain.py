"""How finely the rules work."""

from enum import Enum, auto


class Grain(Enum):
    """How finely a weighted sum looks at its input's ranges."""

    TENSOR = auto()  # one range, and every tap at once: the method of a certificate
    CHANNEL = auto()
    ELEMENT = auto()  # fixed shapes only, and as dear as a few runs
