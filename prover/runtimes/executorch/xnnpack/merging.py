"""XNNPACK merges a clamp into the layer in front, which then requantises straight to the clamp's scale."""

from collections import Counter
from dataclasses import replace

from prover.formats.aten import Method, Step, unmodelled
from prover.runtimes.executorch.fusion import are_alike
from prover.words import names

_CLAMPS = names("xnnpack::Clamp fused::clamp fused::hardtanh fused::relu fused::relu6")
_LAYERS = names(
    """xnnpack::Conv2d xnnpack::ConvTranspose2d xnnpack::DepthwiseConv2d xnnpack::FullyConnected fused::addmm
    fused::conv2d fused::conv_transpose2d fused::convolution fused::linear fused::mm"""
)
_POOLS = names("xnnpack::MaxPooling2d aten::max_pool2d")


def with_merged_clamps(method: Method) -> Method:
    """Between equal scales that changes no value, so such a clamp stays."""
    reads = Counter([*(name for step in method.steps for name in step.inputs), *(y.name for y in method.outputs)])
    steps: list[Step] = []
    writers: dict[str, int] = {}
    for step in method.steps:
        place = writers.get(step.inputs[0]) if _rescales(step) and reads[step.inputs[0]] == 1 else None
        if place is not None and steps[place].op in _LAYERS | _CLAMPS:
            lo, hi = (min(max(end, step.ends[0]), step.ends[1]) for end in steps[place].ends)
            steps[place] = replace(steps[place], results=step.results, ends=(lo, hi))
        else:
            reason = "XNNPACK merges it into a pool, which does not rescale"
            is_lost = place is not None and steps[place].op in _POOLS
            steps.append(unmodelled(step.op, reason, step.operands, step.results, step.name) if is_lost else step)
            place = len(steps) - 1
        writers.update(dict.fromkeys(step.outputs, place))
    return replace(method, steps=tuple(steps))


def _rescales(step: Step) -> bool:
    if step.op not in _CLAMPS or not (step.operands and step.results):
        return False
    before, after = step.operands[0].quantisation, step.results[0].quantisation
    return bool(before and after) and not are_alike(before, after)
