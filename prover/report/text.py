"""Words and numbers that every form of a report shares."""

from collections.abc import Iterable, Mapping, Sequence, Sized

from prover.report.names import shortened, told_apart
from prover.report.targets import target_words, verdicts
from prover.verdicts.results import STOPPED, InputScope, Report, Result, Unmodelled
from prover.words import counted, listed
from prover_encodings.algebra import Interval
from prover_encodings.sites import Role

PLACE_WIDTH = 40

_PLAIN_ROLES = Role.INPUT, Role.OPERAND, Role.OUTPUT, Role.ACTIVATION, Role.WEIGHT, Role.BIAS, Role.CONDITION
_SEVERITY = {"refuted": 0, "unknown": 1, "proved": 2}


def printable(text: str) -> str:
    """Spells out control characters, so that a name from a file cannot steer a terminal or break XML."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def span(limit: Interval | None) -> str:
    return f"{limit[0]}..{limit[1]}" if limit else "-"


def under(assumptions: Sized) -> str:
    """How a run's last line ends."""
    return f", under {counted(len(assumptions), 'assumption')}" if assumptions else ""


def stop_words(report: Report) -> str:
    words = {"timeout": " (stopped at the time limit)", "interrupt": " (interrupted)", "memory": " (out of memory)"}
    return words.get(report.stopped, "")


def cut_short(report: Report) -> list[str]:
    """One line for all the claims that the run did not get to, if there are any."""
    count, cause = sum(result.was_cut_short for result in report.claims), report.stopped or "timeout"
    line = f"{STOPPED[cause]} with {counted(count, 'claim')} still to prove, and no failure of any was found"
    return [line + "; give a longer --timeout" * (cause == "timeout")] * bool(count)


def troubles(results: Iterable[Result]) -> list[Result]:
    """The claims that are refuted, or open for a reason of their own."""
    return [result for result in results if result.verdict != "proved" and not result.was_cut_short]


def urgency(result: Result) -> tuple[int, bool, bool, float, bool]:
    """Failures first, then the least headroom. That an int8 tensor fills its type is no news."""
    headroom = result.headroom
    routine = result.verdict == "proved" and result.role in _PLAIN_ROLES
    return (
        _SEVERITY[result.verdict],
        result.was_cut_short,
        routine,
        float("inf") if headroom is None else headroom,
        result.role is not Role.ACC,
    )


def most_urgent(results: list[Result], most: int) -> list[Result]:
    """In the order of their nodes."""
    kept = results if len(results) <= most else sorted(results, key=urgency)[:most]
    return sorted(kept, key=lambda result: result.node)


def by_node(results: Iterable[Result]) -> dict[int, list[Result]]:
    nodes: dict[int, list[Result]] = {}
    for result in results:
        nodes.setdefault(result.node, []).append(result)
    return nodes


def tightest(results: Sequence[Result]) -> Result:
    return min(results, key=urgency)


def _input_name(scope: InputScope) -> str:
    """Whole if it can be, since options such as --input-range need it."""
    name = f"input {scope.name}" if scope.name.isdigit() else shortened(scope.name, 60)
    return name + ("" if scope.tensor is None else f" (tensor {scope.tensor} in the file)")


def scope(report: Report) -> str:
    inputs = [f"{_input_name(i)}: {i.dtype} {i.shape} in {i.lo}..{i.hi}" for i in report.inputs[:4]]
    more = [f"{len(report.inputs) - 4} more"] if len(report.inputs) > 4 else []
    return "; ".join(inputs + more + [f"runtime {report.runtime}"] * bool(report.runtime and len(report.runtimes) < 2))


def where(report: Report, only_the_rest: bool = False) -> str:
    """What was proved on which runtimes, and what became of the rest."""
    return "; ".join(words for verdict, words in verdicts(report) if verdict != "proved" or not only_the_rest)


def reason(report: Report) -> str:
    """With no runtime to tell of, it says itself which profile is proved."""
    is_for_a_profile = report.verdict == "proved" and report.profiles and not report.runtimes
    target = target_words(report, "proved") if is_for_a_profile else ""
    return f"{report.reason},{target}" if target else report.reason


def last_lines(report: Report) -> list[str]:
    """The verdict and its reason; and where it holds, if the model's format has runtimes."""
    lines = [f"{report.verdict}: {reason(report)}", *filter(None, [where(report)])]
    lines[-1] += (
        "; only the sums' width was asked" * report.only_widths + under(report.assumptions) + stop_words(report)
    )
    return lines


def mac_words(report: Report, longest_name: int | None = None) -> str:
    """The one figure for a MAC unit, if the report has it."""
    if not (mac := report.mac_width):
        return ""
    which = "modelled " * bool(report.not_modelled) + "convolution and dense sums"
    which += " that are not ignored" * any(each.claims or each.nodes for each in report.ignored)
    needed = f"inputs are known to need {mac.reached_bits}" if mac.reached_bits else "no input was tried"
    evidence = "no fewer will do" if mac.reached_bits == mac.bits else needed
    evidence += f", and your data needs {mac.data_bits}" * bool(mac.data_bits)
    name = shortened(mac.widest.name, longest_name) if longest_name else mac.widest.name
    layer = f"node {mac.widest.node} ({mac.widest.source_op or mac.widest.op} {name!r})"
    return f"{counted(mac.bits, 'bit')} hold{'s' * (mac.bits == 1)} all {which}, set by {layer}; {evidence}"


def data_words(report: Report) -> list[str]:
    """What became of the user's own inputs, if there are any."""
    given = counted(report.data_given, "input")
    if report.verdict == "proved" and not (report.data_run or report.measures_widths):
        return [f"{given} read; the proof did not need to run any"] * bool(report.data_given)
    return [f"{report.data_run} of {given} run"] * bool(report.data_given)


def layers_of(report: Report) -> list[Result | Unmodelled]:
    return [*report.claims, *report.not_modelled]


def layer_labels(report: Report, width: int) -> dict[str, str]:
    return told_apart((each.name for each in layers_of(report)), width)


def numbered(result: Result) -> str:
    """For a table: a layer's name or, if it has none, our number for its result and the file's."""
    return result.name + ("" if result.locator.tensor is None else f" (#{result.locator.tensor})")


def layer_place(layer: Result | Unmodelled, labels: Mapping[str, str] = {}) -> str:
    op, tensor = layer.locator.op or layer.op, layer.locator.tensor
    label = labels.get(layer.name) or shortened(layer.name, PLACE_WIDTH)
    return f"node {layer.node} ({op} {label!r}{'' if tensor is None else f', tensor {tensor} in the file'})"


def place(result: Result, labels: Mapping[str, str] = {}) -> str:
    return f"{layer_place(result, labels)}, stage {result.site}"


def is_fault(result: Result) -> bool:
    """Whether it is a condition on a kernel's constants that fails, and so fails whatever the input."""
    is_constant = result.proved is None or result.proved[0] == result.proved[1]
    is_kernels = result.op in ("kernel_fault", "no_kernel") or result.site.startswith(("kernel.", "meaning."))
    return result.verdict == "refuted" and is_kernels and is_constant and bool(result.claim.rule)


def _is_flag(result: Result) -> bool:
    """Its value says only yes or no."""
    return result.role is Role.CONDITION and result.claim.limit in ((0, 0), (1, 1)) and bool(result.claim.rule)


def is_worded(result: Result) -> bool:
    """Whether its rule says more than its figures would."""
    return is_fault(result) or _is_flag(result)


def cause(result: Result) -> str:
    """In one sentence, what is wrong with a claim that is refuted or open."""
    claim, failure = result.claim, result.counterexample
    if not failure:
        return f"it must stay in {span(claim.limit)}, but {result.reason}" if claim.limit else result.reason
    if _is_flag(result):
        return claim.rule
    if is_fault(result):
        return f"{claim.rule} (it is {failure.value}, and must lie in {span(claim.limit)})"
    rule = ", ".join(filter(None, [claim.source, claim.option, claim.rule]))
    return f"it reaches {failure.value}, outside {span(claim.limit)} ({rule})"


def prominence(result: Result) -> tuple[bool, bool, int]:
    """Of failures: first those on the user's own inputs, then the other refutations."""
    return not (result.counterexample and result.counterexample.sample.origin), result.verdict != "refuted", result.node


def details(result: Result) -> list[tuple[str, str]]:
    """Labelled lines about a claim that is refuted or open."""
    claim, failure, reached = result.claim, result.counterexample, result.reached
    source = ", ".join(filter(None, [claim.source, claim.option, claim.rule]))
    lines = [("allowed", f"{span(claim.limit)} ({source})"), ("on", listed(result.runtimes))]
    if failure:
        channel = "" if failure.channel is None else f"channel {failure.channel}, "
        if is_worded(result):
            lines[0] = "cause", cause(result) + f" ({claim.source})" * (claim.source != "native")
        else:
            at = f" at {channel}index {list(failure.index)}" * bool(failure.index)
            lines.insert(0, ("value", f"{failure.value}{at}"))
        if is_fault(result):
            lines.insert(1, ("when", "on every input"))
        elif failure.steps:
            lines.insert(1, ("when", f"in the last step of a stream of {failure.steps}"))
        held = (
            "" if failure.held is None else f"{failure.held}{' (its width holds it)' * (failure.held == failure.value)}"
        )
        lines.append((failure.fate, held))
        sooner = ", ".join(f"{site} of node {node}" for node, site in failure.after[:3] if not is_fault(result))
        others = " and others" * (len(failure.after) > 3)
        lines.append(("after", sooner and f"a failure at {sooner}{others}; a device may differ from there on"))
        origin, start = failure.sample.origin, "the start of " * bool(failure.steps)
        own = origin and f"this is {start}your own input {origin}"
        lines += [("remedy", claim.remedy), ("data", own), ("input", failure.sample.path or "")]
        lines.append(("audio", failure.sample.wav_path or ""))
    else:
        lines += [
            ("proved", span(result.proved)),
            ("reached", span(reached) if reached else ""),
            ("data", f"your own inputs reach {span(result.reached_by_data)}" if result.on_data else ""),
            ("why", result.reason),
        ]
        if local := result.local:
            lines.append(
                (
                    "node alone",
                    f"reaches {local.value}, possibly unreachable from the inputs: {local.sample.path or ''}",
                )
            )
    return [(label, text) for label, text in [*lines, ("unconfirmed", claim.unconfirmed)] if text]


def invariants(report: Report) -> list[str]:
    """What each state is proved to keep to. Those that may be anything of their type share a line."""
    lines = [
        f"{shortened(state.name, 40)}: {state.dtype} {state.shape} stays in {state.lo}..{state.hi}"
        + ", and tighter in some elements" * bool(state.elements)
        for state in report.state
        if not state.is_whole_type
    ]
    whole = len(report.state) - len(lines)
    return lines + [f"{counted(whole, 'state')} may hold any value of the type"] * bool(whole)


def limits_a_proof(note: str) -> bool:
    """Whether a note says what a profile or a kernel table leaves out."""
    return " does not cover: " in note or note.startswith("not covered by ")


def passed_over(files: Sequence[str]) -> str:
    return f"passed over {counted(len(files), 'other file')}"
