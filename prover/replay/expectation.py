"""What we say of whether a runtime loads and runs a model, against what it did."""

from prover.graph.model import Graph
from prover.replay.judging import Judgement, Referee
from prover.replay.real import Failed
from prover.replay.results import Outcome
from prover.runtimes.faults import STOPS
from prover_encodings.operators.faults import FAILURES, KernelFault


def must_stop(graph: Graph) -> str:
    """Why we say that the runtime cannot run the model on any input, if we do."""
    rules = (node.operator.rule for node in graph.nodes if isinstance(node.operator, KernelFault))
    return graph.missing_kernel or next((rule for rule in rules if rule.endswith(STOPS)), "")


def not_modelled(graph: Graph) -> str:
    for index, node in enumerate(graph.nodes):
        if not node.operator.modelled and not isinstance(node.operator, FAILURES):
            return f"{graph.node_place(index)} is not modelled"
    return ""


def deed(failed: Failed) -> str:
    return "it does not load the model" if failed.phase == "loading" else "it fails while running"


def of_failure(failed: Failed, judge: Referee, judgement: Judgement) -> tuple[Outcome, str]:
    graph = judge.graph
    faults = [node.operator.rule for node in graph.nodes if isinstance(node.operator, FAILURES)]
    if failed.timed_out:
        return "unknown", f"it gave {failed.cause}; see --timeout"
    if failed.phase == "driving":
        return "unknown", "its tensors could not be set or read"
    if faults:
        return "agrees", f"{deed(failed)}, as we say: {must_stop(graph) or faults[0]}"
    if failed.phase == "running" and judgement.broken and judgement.has_ended:
        return "agrees", f"{deed(failed)}, as we say that it may"
    if gap := not_modelled(graph):
        return "unknown", f"{deed(failed)}, and {gap}"
    if failed.phase == "running" and (judge.may_stop_unseen or graph.assumes("unclaimed")):
        return "unknown", f"{deed(failed)}, perhaps on a value that we do not compute"
    return "differs", f"{deed(failed)}, but we say that it runs"
