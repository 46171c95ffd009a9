"""Depth-to-space and its kin, each as a reshape, a transpose and a reshape."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Regrouping:
    """Reshape to `split`, transpose by `order`, and reshape to `shape`."""

    split: tuple[int, ...]
    order: tuple[int, ...]
    shape: tuple[int, ...]


def regroup(source: str, target: str, **lengths: int) -> Regrouping:
    """A word is an axis and its letters are its factors, slowest first: "hi w" to "h iw" moves `i` across."""
    factors = source.replace(" ", "")
    return Regrouping(
        split=tuple(lengths[factor] for factor in factors),
        order=tuple(factors.index(factor) for factor in target.replace(" ", "")),
        shape=tuple(math.prod(lengths[factor] for factor in axis) for axis in target.split()),
    )


def depth_to_space(layout: str, shape: tuple[int, ...], block: int, channel_first: bool = False) -> Regrouping:
    """`layout` is "NHWC" or "NCHW". The depth runs over a block's rows, its columns and then the channels,
    unless `channel_first`."""
    n, c, h, w = (shape[layout.index(axis)] for axis in "NCHW")
    deep, wide = _patterns(layout, channel_first)
    return regroup(deep, wide, n=n, c=c // block**2, h=h, w=w, i=block, j=block)


def space_to_depth(layout: str, shape: tuple[int, ...], block: int) -> Regrouping:
    n, c, h, w = (shape[layout.index(axis)] for axis in "NCHW")
    deep, wide = _patterns(layout, channel_first=False)
    return regroup(wide, deep, n=n, c=c, h=h // block, w=w // block, i=block, j=block)


def _patterns(layout: str, channel_first: bool) -> tuple[str, str]:
    """With a block's row `i` and column `j` in the depth, and with them in the image."""
    deep = {"N": "n", "C": "cij" if channel_first else "ijc", "H": "h", "W": "w"}
    wide = {"N": "n", "C": "c", "H": "hi", "W": "wj"}
    return " ".join(deep[axis] for axis in layout), " ".join(wide[axis] for axis in layout)
