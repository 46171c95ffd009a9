"""The parts of a wide sum that a kernel keeps in narrower registers."""

import numpy as np

from ..algebra import Ints, signed
from ..errors import expect
from ..primitives.subsums import Prefixes, Subsums
from ..shapes import fixed, size
from ..sites import Mac, Recorder, Role, Site, hold
from ..stage import Stage, apply, constant, dot, select
from .base import Parameters


class Narrowing(Parameters, frozen=True):
    """The `first` so many taps are summed in int32, on top of the bias if `from_bias`. That is claimed, and a run wraps
    there if `first_wraps`. With `last_pixel`, all the taps at each image's last position are summed in int32.

    With `position_bits`, a window that starts further along than those can count reads nothing.
    """

    first: int = 0
    from_bias: bool = False
    first_wraps: bool = False
    last_pixel: bool = False
    position_bits: int = 0

    def __post_init__(self) -> None:
        expect(self.first >= 0 and 0 <= self.position_bits <= 32, "a count of taps or bits is out of range")
        expect(not self.first_wraps or (self.first and not self.from_bias), "only a sum of products can wrap")

    def lower(self, at: Recorder, mac: Mac, products: Stage) -> Stage:
        """The sum of the products, as those registers leave it."""
        if self.first:
            products = self._after_first_taps(at, mac, products)
        if self.last_pixel:
            rule = "all the taps of an odd last pixel are summed in int32"
            last = at.register(f"{mac.prefix}.last_pixel", sum_at_last_pixel(mac), 32, Role.PARTIAL, rule)
            products = select(_last_pixel(mac, products), last, products)
        if self.position_bits:
            products = self._within_reach(at, mac, products)
        return products

    def _after_first_taps(self, at: Recorder, mac: Mac, products: Stage) -> Stage:
        window, family = fixed(mac.weights.shape)[1:], Prefixes(self.first)
        operands = [mac.x, mac.weights, mac.bias if self.from_bias else constant([0])]
        running = apply(Subsums(mac.taps, family), operands, (*products.shape, family.count(size(window))))
        rule = f"{'the bias and ' * self.from_bias}the first {self.first} taps are summed in int32"
        name = f"{mac.prefix}.first{self.first}.partial"
        at.record(site := Site(name, Role.PARTIAL, running, signed(32), at.strict, rule, mac.taps.axis - 1))
        if not self.first_wraps:
            return products
        if size(window) <= self.first:
            return hold(products, signed(32), [site])
        is_first = (np.arange(size(window)) < self.first).astype(np.int8).reshape(window)
        head, tail = (dot(mac.x, mac.weights * part, mac.taps) for part in (is_first, 1 - is_first))
        return hold(head, signed(32), [site]) + tail

    def _within_reach(self, at: Recorder, mac: Mac, products: Stage) -> Stage:
        limit, counts = signed(self.position_bits), fixed(mac.taps.spatial(products.shape))
        expect(counts, "it has no window")
        starts = [np.arange(n) * slide.stride - slide.before for slide, n in zip(mac.taps.window, counts, strict=True)]
        farthest = np.max(np.meshgrid(*starts, indexing="ij"), 0)
        rule = f"a window's position is held in int{self.position_bits}"
        at.mark(f"{mac.prefix}.position", constant(farthest.max()), Role.CONDITION, limit, rule)
        return products * _over_channels(mac, farthest <= limit[1])


def _over_channels(mac: Mac, by_position: Ints) -> Ints:
    mask = by_position[..., None].astype(np.int8)
    return np.moveaxis(mask, -1, max(mac.taps.axis, -mask.ndim))


def _last_pixel(mac: Mac, sums: Stage) -> Ints:
    last = np.zeros(fixed(mac.taps.spatial(sums.shape)), bool)
    last.flat[-1] = True
    return _over_channels(mac, last)


def sum_at_last_pixel(mac: Mac) -> Stage:
    """The products' sum at the last position of each image, and 0 elsewhere."""
    taps, inside = mac.taps, np.ones((), np.int8)
    for slide, length in zip(taps.window, fixed(taps.spatial(mac.x.shape)), strict=True):
        inside = np.multiply.outer(inside, slide.sources(length, slide.outputs(length) - 1) >= 0)
    # Without the weights that meet only padding there, a channel's range is that pixel's.
    sums = dot(mac.x, mac.weights * inside[..., None], taps)
    return sums * _last_pixel(mac, sums)
