"""A transposed convolution that adds its products in TFLite's order."""

from msgspec.structs import replace

from ..errors import expect
from ..primitives.moves import Slice
from ..shapes import fixed
from ..sites import Recorder
from ..stage import Stage, move
from .linear import ConvTranspose

_ALL, _BACKWARDS = (None, None, 1), (None, None, -1)


def _mirrored(x: Stage) -> Stage:
    expect(len(x.shape) == 4, "the input and the weights need four axes")
    return move(Slice((_ALL, _BACKWARDS, _BACKWARDS, _ALL)), [x], fixed(x.shape))


class ScatteredConvTranspose(ConvTranspose, frozen=True):
    """The kernel walks the input and scatters, so each sum meets its taps from the last to the first.
    That is the usual order in a mirror. Channels come last, in the weights too."""

    name = "scattered_conv_transpose"
    opcode = 0xA9

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(self.axis == -1 and not self.weight_axes and len(self.window) == 2, "the layout must be NHWC")
        x, weights, *rest = inputs
        window = tuple(replace(slide, before=slide.after, after=slide.before) for slide in self.window)
        return _mirrored(ConvTranspose.lower(replace(self, window=window), at, _mirrored(x), _mirrored(weights), *rest))
