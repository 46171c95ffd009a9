"""Draws an input as a PNG, where its shape is a picture's."""

import base64
import struct
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SHORTEST, _LONGEST = 4, 512
_COLOURS = 3


@dataclass(frozen=True)
class Picture:
    """`lo` is drawn black, and `hi` white."""

    uri: str
    width: int
    height: int
    lo: float
    hi: float


def _pixels(array: NDArray[Any]) -> NDArray[Any] | None:
    """As (height, width, colour). Of a batch, the first."""
    image = np.squeeze(array[0] if array.ndim == 4 else array)
    if image.ndim == 2 and array.ndim > 2:
        image = image[..., None].repeat(_COLOURS, -1)
    elif image.ndim == 3 and image.shape[-1] != _COLOURS:
        image = np.moveaxis(image, 0, -1)
    if image.ndim != 3 or image.shape[-1] != _COLOURS or min(image.shape[:2]) < _SHORTEST:
        return None
    rows, columns = (-(-length // _LONGEST) for length in image.shape[:2])
    return image[::rows, ::columns]


def picture(array: NDArray[Any], kept: NDArray[np.bool_] | None = None) -> Picture | None:
    """A pixel of which nothing is `kept` is transparent."""
    pixels, shown = _pixels(array), _pixels(np.ones(array.shape, bool) if kept is None else kept)
    if pixels is None or shown is None:
        return None
    values = np.nan_to_num(pixels.astype(np.float32)).astype(float)
    lo, hi = float(values.min()), float(values.max())
    colours = np.rint((values - lo) / (hi - lo) * 255) if hi > lo else np.full(values.shape, 128)
    rgba = np.concatenate([colours, shown.any(-1, keepdims=True) * 255], -1).astype(np.uint8)
    uri = f"data:image/png;base64,{base64.b64encode(_png(rgba)).decode()}"
    return Picture(uri, rgba.shape[1], rgba.shape[0], lo, hi)


def _png(rgba: NDArray[np.uint8]) -> bytes:
    height, width, _ = rgba.shape
    rows = np.insert(rgba.reshape(height, -1), 0, 0, axis=1)  # each starts with its filter, which is none
    chunks = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0), b"IDAT" + zlib.compress(rows.tobytes())
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in (*chunks, b"IEND"))
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
