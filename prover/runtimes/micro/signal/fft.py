"""The real FFT and its inverse, as kissfft 1.3.0 computes them in fixed point.

A complex tensor has a last axis of two parts. Turns and butterflies are matrices, so that linear bounds see them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.plugins.description import operator
from prover.plugins.op import Op
from prover.plugins.value import Value
from prover.runtimes.micro.signal.unchecked import has_axes, written

_LONGEST = 1 << 16
_CONJUGATE = np.array([1, -1])


@operator("SignalRfft")
def rfft(op: Op, x: Value, *, T: int, fft_length: int) -> Value:
    fft = _Transform(op, x, fft_length, is_inverse=False)
    op.insist(x.shape[-1] <= fft_length, f"a row of its input must have at most {fft_length} samples")
    rows, half = x.reshape(-1, x.shape[-1]), fft_length // 2
    if padding := fft_length - x.shape[-1]:
        rows = op.concatenate([rows, np.zeros((rows.shape[0], padding), np.int8)])
    z = fft.passes(rows.reshape(-1, half, 2))

    even, turned = fft.paired(z)
    bins, mirrors = fft.halved(even + turned), fft.halved((even - turned) * _CONJUGATE)
    ends = op.dot(fft.shrunk(z[:, :1], 2), [[1, 1], [0, 0], [1, -1], [0, 0]])
    inner = fft.in_order(bins, mirrors)
    return fft.result(op.concatenate([ends[..., :2], inner, ends[..., 2:]], 1))


@operator("SignalIrfft")
def irfft(op: Op, x: Value, *, T: int, fft_length: int) -> Value:
    fft = _Transform(op, x, fft_length, is_inverse=True)
    op.insist(x.shape[-1] >= fft_length + 2, f"a row of its input must have {fft_length + 2} values")
    op.need(x.shape[-1] % 2 == 0, "a row of its input ends in half a bin")
    bins = x.reshape(-1, x.shape[-1] // 2, 2)[:, : fft_length // 2 + 1]

    ends = fft.stored(op.dot(bins[:, None, [0, -1], 0], [[1, 1], [1, -1]]))
    even, turned = fft.paired(bins)
    mirrors = fft.stored(fft.stored(even - turned) * _CONJUGATE)
    inner = fft.stored(fft.in_order(even + turned, mirrors))
    return fft.result(fft.passes(op.concatenate([fft.shrunk(ends, 2), inner], 1)))


def _radices(count: int) -> list[int]:
    """Outermost first. What is left over comes last."""
    found = []
    for radix in 4, 2, 3, 5:
        while count % radix == 0 and count > 1:
            found.append(radix)
            count //= radix
    return found + [count] * (count > 1)


def _products(real: NDArray[Any], imaginary: NDArray[Any]) -> NDArray[Any]:
    """For each complex number, the matrix that multiplies by it."""
    return np.stack([np.stack([real, -imaginary], -1), np.stack([imaginary, real], -1)], -2)


class _Transform:
    """Only what is `stored` can overflow. Any other value is at most two legs of a butterfly, which have just been
    shrunk, or a product of two parts in a type of twice their width."""

    def __init__(self, op: Op, x: Value, length: int, is_inverse: bool) -> None:
        op.insist(x.shape, "its input must have an axis")
        has_axes(op, len(x.shape))
        rule = "its length must be even, above 2, and have no prime factor above 5"
        op.insist(length > 2 and length % 2 == 0 and max(_radices(length // 2)) <= 5, rule)
        op.need(length <= _LONGEST, f"its length is above {_LONGEST}")
        self._op, self._dtype, self._count = op, x.dtype, length // 2
        self._bits, self._sign = np.iinfo(x.dtype).bits - 1, 1 if is_inverse else -1
        self._stores: list[Value] = []

    def stored(self, x: Value) -> Value:
        """A value that goes back into the samples' type, and wraps there."""
        self._stores.append(x.reshape(-1))
        return self._op.wrap(x, self._dtype)

    def result(self, rows: Value) -> Value:
        """One claim covers all that was stored, since after the first wrap the rest of the transform is noise."""
        op, top = self._op, 1 << self._bits
        rule = f"each sum in the FFT's passes and in its split must fit {self._dtype}"
        op.claim("butterfly", op.concatenate(self._stores), -top, top - 1, rule)
        stride, length = (op.outputs[0].shape or ())[-1], rows.size // rows.shape[0]
        op.insist(stride >= length, f"a row of its output must have room for {length} values")
        op.need(stride == length or rows.shape[0] == 1, "the rows of its output have gaps")
        return written(op, rows)

    def _rounded(self, x: Value) -> Value:
        return (x + (1 << self._bits - 1)) >> self._bits

    def shrunk(self, x: Value, radix: int) -> Value:
        return self._rounded(x * (((1 << self._bits) - 1) // radix))

    def halved(self, x: Value) -> Value:
        """The sum is made in an `int`, which is wider than int16 only."""
        return (self.stored(x) if self._dtype == "int32" else x) >> 1

    def _twiddles(self, phases: Sequence[float]) -> NDArray[Any]:
        """The C library's cosine decides a tie, such as at 60 degrees, and numpy's may differ from it."""
        one = (1 << self._bits) - 1
        parts = ([math.floor(0.5 + one * f(self._sign * phase)) for phase in phases] for f in (math.cos, math.sin))
        return _products(*map(np.array, parts))

    def paired(self, z: Value) -> tuple[Value, Value]:
        """Of each bin up to the middle and the conjugate of its mirror image: the sum, and the turned difference."""
        places = np.arange(1, self._count // 2 + 1)
        a, b = self.shrunk(z[:, places], 2), self.shrunk(self.stored(z[:, self._count - places] * _CONJUGATE), 2)
        turns = self._twiddles([math.pi * (place / self._count + 0.5) for place in places.tolist()])
        return a + b, self.stored(self._rounded(self._op.dot(a - b, turns)))

    def in_order(self, bins: Value, mirrors: Value) -> Value:
        """The middle bin is its own mirror image, which is written last."""
        below = (self._count - 1) // 2
        return self._op.concatenate([bins[:, :below], mirrors[:, ::-1]], 1) if below else mirrors

    def passes(self, z: Value) -> Value:
        """Decimates in time. Before each pass, a row holds `radix * stride` transforms of `length` bins."""
        count, rows, length = self._count, z.shape[0], 1
        twiddles = self._twiddles([2 * math.pi * place / count for place in range(count)])
        for radix in reversed(_radices(count)):
            stride = count // (radix * length)
            legs = z.reshape(rows, radix, stride, length, 2).transpose(0, 2, 3, 1, 4).reshape(rows, count, 2)
            _, bin, leg = np.indices((stride, length, radix)).reshape(3, -1)
            turns = twiddles[bin * leg * stride]
            turns[leg == 0] = np.eye(2, dtype=np.int64) << self._bits  # the first leg is left as it is
            legs = self._rounded(self._op.dot(self.shrunk(legs, radix), turns)).reshape(rows, -1, radix, 2)
            sums = self._butterflies(legs, twiddles[:: count // radix, :, 0])
            z = self.stored(sums.reshape(rows, stride, length, radix, 2).transpose(0, 1, 3, 2, 4))
            length *= radix
        return z.reshape(rows, count, 2)

    def _butterflies(self, legs: Value, roots: NDArray[Any]) -> Value:
        """Of legs as (row, butterfly, leg, part). `roots` are the radix's roots of unity."""
        rows, count, radix, _ = legs.shape
        if radix % 2:
            sums = (self._three if radix == 3 else self._five)([legs[:, :, [leg]] for leg in range(radix)], roots)
            return self._op.concatenate(sums, 2)
        units = np.sign(roots)[np.outer(range(radix), range(radix)) % radix]
        matrix = _products(units[..., 0], units[..., 1]).transpose(0, 2, 1, 3).reshape(2 * radix, 2 * radix)
        matrices = np.broadcast_to(matrix, (count, *matrix.shape))
        return self._op.dot(legs.reshape(rows, count, -1), matrices)

    def _three(self, legs: Sequence[Value], roots: NDArray[Any]) -> list[Value]:
        first, second, third = legs
        total = second + third
        along, across = first - (total >> 1), _times_i(self._rounded((second - third) * roots[1, 1]))
        return [first + total, along + across, along - across]

    def _five(self, legs: Sequence[Value], roots: NDArray[Any]) -> list[Value]:
        first, rounded = legs[0], self._rounded
        outer, inner = legs[1] + legs[4], legs[2] + legs[3]
        outer_gap, inner_gap = legs[1] - legs[4], legs[2] - legs[3]
        (cos1, sin1), (cos2, sin2) = roots[1:3]
        near = first + rounded(outer * cos1) + rounded(inner * cos2)
        far = first + rounded(outer * cos2) + rounded(inner * cos1)
        near_across = _times_i(rounded(outer_gap * sin1) + rounded(inner_gap * sin2))
        far_across = _times_i(rounded(outer_gap * sin2) - rounded(inner_gap * sin1))
        return [first + outer + inner, near + near_across, far + far_across, far - far_across, near - near_across]


def _times_i(z: Value) -> Value:
    return z[..., ::-1] * -_CONJUGATE
