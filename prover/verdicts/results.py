"""What a run found, as plain data. `to_dict` is the `prover/1` report."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec

from prover.claims.claim import Claim, Finding, Ignored, Verdict, worst
from prover.formats.npz import Arrays
from prover.graph.locators import Locator
from prover.graph.model import Assumption
from prover.words import by_number, counted
from prover_encodings.algebra import Interval, signed_bits
from prover_encodings.sites import Role, register_bits

_Kind = TypeVar("_Kind", bound="Report")

REPORT = "prover/1"
SIDES = {-1: "lo", 1: "hi"}
EXIT_CODES = {"proved": 0, "refuted": 1, "rejected": 1, "unknown": 3}
STOPPED = {"timeout": "the time ran out", "interrupt": "the run was interrupted", "memory": "the memory ran out"}
UNREACHED = "before Z3 had decided this node"


@dataclass(eq=False)
class Sample:
    """Arrays by tensor name, and the file that holds them once they are saved."""

    arrays: Arrays
    path: str | None = None
    origin: str = ""
    """Which of the user's own inputs it is, if it is one."""

    audio: str = ""
    """The array that is 16-bit audio, if one is. It is also saved as a recording, at `wav_path`."""

    wav_path: str | None = None


@dataclass(frozen=True)
class Witness:
    """A value that a site takes on an input."""

    value: int
    sample: Sample


@dataclass(frozen=True)
class Counterexample:
    """An input of the whole graph that breaks a claim. `held` is what a register would keep, and
    `after` the nodes and sites whose claims the input breaks sooner."""

    sample: Sample
    value: int
    index: tuple[int, ...]
    channel: int | None
    held: int | None
    after: tuple[tuple[int, str], ...]
    steps: int | None = None
    """If it is a stream. Its last step fails."""

    @property
    def inputs(self) -> Arrays:
        return self.sample.arrays

    fate: str = "wraps to"
    """How the value comes to be `held`, in words."""


@dataclass(frozen=True)
class Result:
    """One claim's verdict. `local` breaks the claim as an input of its node alone."""

    claim: Claim
    name: str
    op: str
    role: Role
    verdict: Verdict
    proved: Interval | None
    method: str = ""
    reason: str = ""
    witnessed: dict[int, Witness] = field(default_factory=dict)
    counterexample: Counterexample | None = None
    local: Witness | None = None
    source_op: str = ""
    unchecked: str = ""
    """The part of its proof that is beyond the checker, if any is."""
    on_data: dict[int, Witness] = field(default_factory=dict)
    """As `witnessed`, of the user's own inputs alone."""
    is_mac: bool = False
    """Whether it is a finished sum of products, as of a convolution or a dense layer."""
    runtimes: tuple[str, ...] = ()
    """Those that it is made for, if the model's format has any."""
    locator: Locator = Locator()

    @property
    def node(self) -> int:
        return self.claim.node

    @property
    def site(self) -> str:
        return self.claim.site

    @property
    def was_cut_short(self) -> bool:
        """Nothing speaks against it, but the run stopped before its turn."""
        return self.reason.endswith(UNREACHED)

    @property
    def file_stem(self) -> str:
        """How the names of this claim's files begin."""
        return f"{self.node}-{re.sub(r'[^A-Za-z0-9_.]+', '_', self.site)}"

    @property
    def reached(self) -> Interval | None:
        return _ends(self.witnessed)

    @property
    def reached_by_data(self) -> Interval | None:
        return _ends(self.on_data)

    @property
    def open_bits(self) -> int | None:
        return self.proved and self.bits(self.proved) - self.bits(self.reached or (0, 0))

    def bits(self, limit: Interval) -> int:
        """Signed bits; but an FPGA's register is unsigned if the sum is proved never to be negative."""
        unsigned = self.claim.sizing and self.proved and self.proved[0] >= 0
        return register_bits(limit) if unsigned else signed_bits(*limit)

    @property
    def headroom(self) -> int | None:
        """The bits that the claim allows beyond those of the proved range."""
        if self.role is Role.CONDITION:
            return None
        return self.proved and self.claim.limit and signed_bits(*self.claim.limit) - signed_bits(*self.proved)

    @property
    def slack(self) -> Interval | None:
        if self.verdict != "proved" or not (self.proved and self.claim.limit):
            return None
        return self.proved[0] - self.claim.limit[0], self.claim.limit[1] - self.proved[1]

    def to_dict(self) -> dict[str, Any]:
        claim, failure, reached, local = self.claim, self.counterexample, self.reached, self.local
        inputs = {f"{SIDES[side]}_input": witness.sample.path for side, witness in sorted(self.witnessed.items())}
        origins = {f"{SIDES[side]}_input": witness.sample.origin for side, witness in sorted(self.on_data.items())}
        entry = {
            "node": claim.node,
            "name": self.name,
            "op": self.op,
            "tensor": self.locator.tensor,
            "source_op": self.source_op,
            "site": claim.site,
            "verdict": self.verdict,
            "source": claim.source,
            "runtimes": list(self.runtimes) or None,
            "required": claim.limit and _span(claim.limit, bits=False),
            "proved": self.proved and _span(self.proved),
            "slack": self.slack and _span(self.slack, bits=False),
            "witnessed": reached and _span(reached) | _present(inputs),
            "data": self.reached_by_data and _span(self.reached_by_data) | origins,
            "counterexample": failure and failure.sample.path,
            "counterexample_wav": failure and failure.sample.wav_path,
            "failure": failure and _present({
                "value": str(failure.value),
                "held": None if failure.held is None else str(failure.held),
                "index": list(failure.index),
                "channel": failure.channel,
                "steps": failure.steps,
                "data": failure.sample.origin,
                "after": [{"node": node, "site": site} for node, site in failure.after],
            }),
            "possibly_unreachable": local and _present({"value": str(local.value), "node_input": local.sample.path}),
            "sizing": claim.sizing and self.proved and _present({
                "bits": register_bits(self.proved),
                "signed": self.proved[0] < 0,
                "declared_bits": claim.sizing.declared and claim.sizing.declared.bits,
                "by_type_bits": register_bits(claim.sizing.by_type),
                "saved_bits": claim.sizing.saved_bits(self.proved),
            }),
            "method": self.method,
            "reason": self.reason,
            "rule": claim.rule,
            "kernel": claim.option,
            "remedy": claim.remedy if self.verdict == "refuted" else "",
            "unconfirmed": claim.unconfirmed,
            "unchecked": self.unchecked,
        }  # fmt: skip
        return _present(entry)


def _ignored(ignored: Ignored) -> dict[str, Any]:
    claims = [{"node": node, "site": site} for node, site in ignored.claims]
    return {"pattern": ignored.pattern, "claims": claims, "not_modelled": list(ignored.nodes)}


def _ends(witnesses: dict[int, Witness]) -> Interval | None:
    values = [witness.value for witness in witnesses.values()]
    return (min(values), max(values)) if values else None


def _span(limit: Interval, bits: bool = True) -> dict[str, str]:
    return {"lo": str(limit[0]), "hi": str(limit[1])} | ({"bits": str(signed_bits(*limit))} if bits else {})


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None and value != ""}


@dataclass(frozen=True)
class Unmodelled:
    node: int
    name: str
    op: str
    reason: str = ""
    locator: Locator = Locator()

    def to_dict(self) -> dict[str, Any]:
        return {"node": self.node, "name": self.name} | _present({"op": self.op, "reason": self.reason})


@dataclass(frozen=True)
class RuntimeVerdict:
    """One that is "unsupported" has no kernel for some operator of the model."""

    name: str
    verdict: Verdict | Literal["unsupported"]
    reason: str


@dataclass(frozen=True)
class InputScope:
    name: str
    dtype: str
    shape: str
    lo: str
    hi: str
    tensor: int | None = field(default=None, kw_only=True)
    """The file's own number for it, if it has no name."""


@dataclass(frozen=True)
class Invariant(InputScope):
    """The range that a state is proved to keep. `elements` has the least and the greatest values, as arrays that
    broadcast to its shape, if they vary."""

    is_whole_type: bool
    elements: dict[str, Any] | None


@dataclass(frozen=True)
class MacWidth:
    """`bits`, signed, are proved to hold every sum of products, and `widest` is the sum that takes them.
    Inputs are known to need `reached_bits`, and the user's own `data_bits`."""

    bits: int
    reached_bits: int | None
    data_bits: int | None
    widest: Result

    def to_dict(self) -> dict[str, Any]:
        figures = {"bits": self.bits, "reached_bits": self.reached_bits, "data_bits": self.data_bits}
        return _present(figures | {"node": self.widest.node, "name": self.widest.name, "site": self.widest.site})


def _most_bits(ranges: Iterable[Interval | None]) -> int | None:
    return max((signed_bits(*ends) for ends in ranges if ends), default=None)


@dataclass
class Report:
    """`verdict` is "proved" only if there is a claim, all are proved, and no node was left out."""

    model: str
    claims: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    not_modelled: list[Unmodelled] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inputs: list[InputScope] = field(default_factory=list)
    format: str = ""
    """That which the model was first read from."""
    runtime: str = ""
    """The first of the `runtimes` that counts."""
    runtimes: list[RuntimeVerdict] = field(default_factory=list)
    only_widths: bool = False
    """Whether the question was `--bits` alone."""
    stopped: str = ""
    """A key of `STOPPED`, if the work was cut short."""
    queries: int = 0
    profiles: tuple[str, ...] = ()
    """In the order in which they were asked for."""
    passed_over: list[Result] = field(default_factory=list)
    """The refuted claims of alternatives that are not in `claims`."""
    assumptions: list[Assumption] = field(default_factory=list)
    """All that narrows the verdict."""
    state: list[Invariant] = field(default_factory=list)
    has_state: bool = False
    data_given: int = 0
    """How many inputs the user gave, of which `data_run` were run."""
    data_run: int = 0
    ignored: list[Ignored] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    """Those in the run's folders that were not taken for models."""
    made_for: dict[Finding | Unmodelled, tuple[str, ...]] = field(default_factory=dict)
    """The runtimes of each finding, and of each node that is not modelled."""

    @staticmethod
    def cut_short(model: str, stopped: str) -> "Report":
        """On a model whose claims were not yet known."""
        finding = Finding("unknown", f"{STOPPED[stopped]} before any claim was decided")
        return Report(model, findings=[finding], stopped=stopped)

    @staticmethod
    def unread(model: str, cause: str) -> "Report":
        """On a model in a format that has no reader."""
        return Report(model, findings=[Finding("unknown", cause.removeprefix(f"{model}: "), source="format")])

    def extended(self, kind: "type[_Kind]", **more: Any) -> "_Kind":
        """As a report that has more fields."""
        return kind(**vars(self) | more)

    @property
    def verdict(self) -> Verdict:
        left_out: list[Verdict] = ["unknown"] if self.not_modelled or not self.claims else []
        left_out += [row.verdict for row in self.runtimes if row.verdict != "unsupported"]
        return worst([*(c.verdict for c in self.claims), *(f.verdict for f in self.findings), *left_out])

    @property
    def was_read(self) -> bool:
        """Whether the run got as far as to know the model's claims."""
        return bool(self.claims) or not (self.stopped or any(each.source == "format" for each in self.findings))

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    @property
    def measures_widths(self) -> bool:
        return bool(self.claims) and self.claims[0].claim.limit is None

    @property
    def open_bits(self) -> int:
        return sum(result.open_bits or 0 for result in self.claims if result.role is Role.ACC)

    @property
    def mac_width(self) -> MacWidth | None:
        """None until every sum of products has a proved range. Of the widest, it names the one most surely so."""
        sums = [result for result in self.claims if result.is_mac and self.measures_widths]
        proved = [(result, result.proved) for result in sums if result.proved]
        if not sums or len(proved) < len(sums):
            return None
        widest, ends = max(
            proved, key=lambda p: (signed_bits(*p[1]), _most_bits([p[0].reached]) or 0, max(map(abs, p[1])))
        )
        reached, on_data = _most_bits(r.reached for r in sums), _most_bits(r.reached_by_data for r in sums)
        return MacWidth(signed_bits(*ends), reached, on_data, widest)

    @property
    def reason(self) -> str:
        verdict, total = self.verdict, len(self.claims)
        count = sum(result.verdict == verdict for result in self.claims)
        if verdict == "proved":
            scope = "every stream of inputs, of any length" if self.has_state else "every input"
            return f"all {total} claims hold for {scope}" if total > 1 else f"the claim holds for {scope}"
        fate = "can be broken" if verdict == "refuted" else by_number(count, "is open", "are open")
        reasons = [f"{count} of {counted(total, 'claim')} {fate}"] if count else []
        if verdict == "refuted" and (own := self._broken_by_data):
            reasons[0] += f", {own} by your own data"
        reasons += [finding.message for finding in self.findings if finding.verdict == verdict][:1]
        if verdict == "unknown" and self.not_modelled:
            reasons.append(f"not modelled: {', '.join(dict.fromkeys(node.op for node in self.not_modelled))}")
            # The first cause is the likeliest to be that of the others.
            reasons += [f"{node.op}: {node.reason}" for node in self.not_modelled if node.reason][:1]
        if not reasons and self.claims:
            reasons += [f"on {row.name}, {row.reason}" for row in self.runtimes if row.verdict == verdict][:1]
        if not reasons and any(each.claims for each in self.ignored):
            return "--ignore leaves no claim to decide"
        return "; ".join(reasons) or "the model has no integer arithmetic that these claims are about"

    @property
    def _broken_by_data(self) -> int:
        return sum(bool(result.counterexample and result.counterexample.sample.origin) for result in self.claims)

    def samples(self) -> Iterator[tuple[str, Sample]]:
        """Each input found, with a name for its file. One that serves several claims comes once."""
        seen: set[Sample] = set()
        taken: set[str] = set()
        for result in sorted(self.claims, key=lambda r: (r.counterexample is None, r.role is not Role.ACC)):
            found = [(SIDES[side], witness.sample) for side, witness in result.witnessed.items()]
            if failure := result.counterexample:
                found.insert(
                    0, ("lo" if result.claim.limit and failure.value < result.claim.limit[0] else "hi", failure.sample)
                )
            for suffix, sample in found + ([("node", result.local.sample)] if result.local else []):
                if sample not in seen:
                    name = f"{result.file_stem}-{suffix}"
                    while name in taken:
                        name += "+"
                    seen.add(sample)
                    taken.add(name)
                    yield name, sample

    def to_dict(self) -> dict[str, Any]:
        return _present({
            "report": REPORT,
            "model": self.model,
            "verdict": self.verdict,
            "reason": self.reason,
            "runtime": self.runtime,
            "runtimes": [vars(row) for row in self.runtimes] or None,
            "inputs": [_present(vars(scope)) for scope in self.inputs],
            "assumptions": [msgspec.to_builtins(each) for each in self.assumptions],
            "state": [_present(vars(invariant)) for invariant in self.state] or None,
            "not_modelled": [node.to_dict() for node in self.not_modelled],
            "ignored": [_ignored(each) for each in self.ignored] or None,
            "mac": (mac := self.mac_width) and mac.to_dict(),
            "open_bits": self.open_bits if self.measures_widths else None,
            "data": {"inputs": self.data_given, "run": self.data_run} if self.data_given else None,
            "claims": [result.to_dict() for result in self.claims],
            "findings": [_present(vars(finding)) for finding in self.findings],
            "notes": self.notes,
            "warnings": self.warnings,
            "other_files": {"count": len(self.other_files), "names": self.other_files} if self.other_files else None,
            "stopped": self.stopped,
            "queries": self.queries,
        })  # fmt: skip
