"""What a user can do about a node that is not modelled. It decides nothing."""

import shlex

from prover.verdicts.results import Report, Unmodelled


def is_compiled(node: Unmodelled) -> bool:
    """Whether it holds a whole network, of which `--ignore` would leave nothing to prove."""
    return "arithmetic is inside the" in node.reason


def advice(node: Unmodelled, report: Report) -> str:
    name = node.op.removeprefix("CUSTOM:")
    ignore = f"set it aside with --ignore {shlex.quote(name)}"
    if is_compiled(node):
        return node.reason.partition("; ")[2] or "prove the model from before it was handed to that delegate"
    if "--shape" in node.reason:
        return "fix the free dimensions with --shape"
    if node.op == "LOADING":
        return f"if you have seen the runtime load and run this file, {ignore}"
    if _takes_plugins(report) and (node.op != name or not node.reason):
        return f"describe {name} in Python and give that file to --plugin; or, if you vouch for it, {ignore}"
    return f"if you vouch for that operator, {ignore}"


def _takes_plugins(report: Report) -> bool:
    return report.format in ("tflite", "onnx", "qonnx") and not report.model.endswith(".whg")
