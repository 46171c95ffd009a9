"""Changes and obstacles in words."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from prover.claims.claim import Claim
from prover.editing.layer import Constants
from prover.mend.mends import Kind, Mend
from prover.words import counted

_NAMED = 4

_CALIBRATE = "convert the model again, with calibration data that reaches every tensor"
_ADVICE = {
    "softmax.*": "end the model at its logits, or run the softmax in floats or with fewer classes",
    "quantise.*": "give the tensor a larger scale, or keep the input smaller and say so with --input-range",
    "cast.*": "clamp the value before the cast, or say with --input-range what the input keeps to",
    "pool.*": "pool over fewer elements at a time, or give the output a scale nearer to the input's",
    "mean.*": "average over fewer elements at a time, or in 8 bits",
    "sum.*": "add up fewer elements at a time, or in 8 bits",
    "kernel.exponent": _CALIBRATE,
    "kernel.multiplier": _CALIBRATE,
    "kernel.clamp": _CALIBRATE,
    "kernel.*": "change the layer in the source model so that it keeps this rule, and convert that again",
    "*.q": "give the output a larger scale",
    "rq.*": "give the output a larger scale",
    "*.acc": "quantise with fewer bits, or split the sum",
    "*.partial": "quantise with fewer bits, or split the sum",
    "out": "compute it in a wider type, or say with --input-range what the input keeps to",
}
_OTHERWISE = "`prove explain` on a counterexample gives the width or the input range that would do"


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:_NAMED])) + (f" and {len(items) - _NAMED} more" if len(items) > _NAMED else "")


def channel_words(channels: Sequence[int], total: int) -> str:
    if len(channels) == total > 1:
        return f"all {total} channels"
    return f"channel{'s' * (len(channels) > 1)} {listed(channels)}"


def change_words(kind: Kind, old: Constants, new: Constants, channels: list[int]) -> tuple[str, str]:
    """The tensor that changes most, and what happens to it."""
    match kind:
        case "bias_type":
            return new.bias_name, f"add an {new.bias_type} bias" if old.bias is None else f"store as {new.bias_type}"
        case "weight_type":
            return new.weights_name, f"store as {new.weights.dtype}"
        case "symmetric":
            return new.weights_name, "take -128 to -127"
        case "bias":
            assert old.bias is not None and new.bias is not None
            moves = np.abs(new.bias.astype(object) - old.bias)[channels]
            return new.bias_name, f"move bias by {'up to ' * (len(set(moves)) > 1)}{max(moves)}"
    assert old.scales is not None and new.scales is not None
    ratios = new.scales[channels] / old.scales[channels]
    if kind == "factor":
        return new.weights_name, f"lower scale {1 / ratios.min():.4g} times"
    if kind == "amplify":
        return new.weights_name, f"multiply by {1 / ratios.min():.4g}"
    return new.weights_name, f"rescale by {'up to ' * (len(set(ratios)) > 1)}{ratios.max():.6g}"


def agreement_words(old: Constants, new: Constants) -> str:
    assert old.scales is not None and new.scales is not None
    moved, weights = np.abs(new.scales / old.scales - 1).max(), np.count_nonzero(old.weights != new.weights)
    if not moved:
        return "follow its input"
    return f"move scale by up to {100 * moved:.2g}%" + f", round {counted(int(weights), 'weight')}" * bool(weights)


def why_none_was_found(found: Mend, is_about_constants: bool) -> str:
    if not is_about_constants:
        return "it fails whatever the layer's weights and bias are"
    channels = channel_words(np.flatnonzero(found.failing).tolist(), len(found.failing))
    if found.layer.scales is None:
        return f"the weights of {channels} would have to be smaller, and the node has no scale to change to match"
    return f"no change of weights, bias or scale was found that the kernel takes, for {channels}"


def leave_for(steps: int) -> str:
    return f"--max-steps {steps} allows that"


def advice(claim: Claim) -> str:
    """For a claim that no constant mends."""
    return claim.remedy or next((text for site, text in _ADVICE.items() if fnmatchcase(claim.site, site)), _OTHERWISE)
