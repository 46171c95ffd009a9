"""Ties a bundle to the file and the question that its reader has in mind. Only the reader can say what those are."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from prover.bundles.bundle import GRAPH, STATEMENT, Files, Statement, maker
from prover.claims.audit import audits
from prover.claims.claim import Finding
from prover.claims.ignoring import expect_matches
from prover.claims.profile import Profile
from prover.claims.profile_files import built_in, built_in_names
from prover.claims.request import Request
from prover.errors import InputError
from prover.formats import whg
from prover.formats.certificate import BoundsCertificate
from prover.formats.documents import canonical_json
from prover.graph.likeness import are_alike
from prover.graph.model import Graph
from prover.runtimes import FORMATS, USUAL
from prover.sources.pairing import pairings
from prover.sources.source import Reading, Second, as_certified, open_model, open_runtimes, sha256
from prover_checker.errors import Rejected, require


@dataclass(frozen=True)
class Expected:
    """What the person who checks says that the bundle should be about."""

    model: Path | None = None
    request: Request | None = None
    certificate: BoundsCertificate | None = None
    reading: Reading = field(default_factory=Reading)
    ignore: tuple[str, ...] = ()
    other: Path | None = None
    at: tuple[str, ...] = ()

    def comparing(self, other: Path | None, tolerance: int | None, at: tuple[str, ...]) -> "Expected":
        """With any of these, the bundle must be a comparison."""
        if other is None and tolerance is None and not at:
            return self
        if self.request:
            raise InputError("a comparison answers no --cert, --profile, --bits or --kernels")
        if (other or at) and not self.model:
            raise InputError("--other and --at need --model")
        return replace(self, request=Request(tolerance=tolerance or 0), other=other, at=at)


def profile_digest(profile: Any) -> str:
    return sha256(canonical_json(profile))[:32]


def released_profiles() -> set[str]:
    """The digests of every version that a built-in profile has had."""
    lines = files("prover.bundles").joinpath("released_profiles.txt").read_text().splitlines()
    return {line.split()[-1] for line in lines if not line.startswith("#")}


def shares(expected: Expected, statements: Sequence[Statement]) -> list[Expected]:
    """What each part of a bundle should answer. Together they must answer all that is expected."""
    wanted, asked = expected.request, [statement.request for statement in statements]
    if wanted is None or len(asked) == 1:
        return [expected] * len(asked)
    common = msgspec.structs.replace(wanted, profiles=tuple(p for p in wanted.profiles if not p.runtime))
    found = []
    for place, request in enumerate(asked):
        own = tuple(p for p in wanted.profiles if p.runtime and p.name in {other.name for other in request.profiles})
        # A runtime that only a profile adds is asked nothing else. One that the reader names is asked it all.
        is_named = not set(expected.reading.runtimes).isdisjoint([*(p.runtime for p in own), *statements[place].alike])
        is_added = own and place and not is_named and request.bits is None and all(p.runtime for p in request.profiles)
        base = Request() if is_added else common
        share = msgspec.structs.replace(base, profiles=base.profiles + own)
        found.append(replace(expected, request=share, certificate=None if is_added else expected.certificate))
    answered = {profile.name for each in found if each.request for profile in each.request.profiles}
    for profile in wanted.profiles:
        require(profile.name in answered, f"it does not answer the profile {profile.name}")
    return found


def uncovered(expected: Expected, covered: Sequence[str], format: str) -> list[str]:
    """A note on the usual runtimes that a bundle leaves out. It may leave out none that is expected."""
    if not covered:
        return []
    for name in expected.reading.runtimes:
        require(
            name in covered or format not in FORMATS[name],
            f"it is for the runtime {', '.join(covered)}, and not {name}",
        )
    others = [name for name in USUAL.get(format, ()) if name not in covered]
    return [f"it says nothing of {', '.join(others)}"] * bool(others)


class Ties:
    """`graph` and `request` are what is to be decided: the bundle's own, unless they have changed since it was made."""

    def __init__(self, statement: Statement, contents: Files, expected: Expected) -> None:
        self._statement, self._stored = statement, contents[GRAPH]
        self.graph, self.request, self.are_outdated = whg.read(self._stored), statement.request, False
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.findings: list[Finding] = []
        profiles = json.loads(contents[STATEMENT])["request"].get("profiles", [])
        self._tie_question(expected, {p["name"] for p in profiles if profile_digest(p) in released_profiles()})
        audit = statement.request.audit
        require(not audit or audit.sha256 == statement.source_sha256, "its certificate is for another file")
        require((statement.second is None) == (statement.request.tolerance is None), "it is only half a comparison")
        if expected.model and statement.second:
            self._tie_sides(expected.model, expected, statement.second)
        elif expected.model:
            self._tie_model(expected.model, expected.reading)
        elif sha256(self._stored) != statement.source_sha256:
            message = f"that it is about the file with hash {statement.source_sha256} is checked only with --model"
            if audit:
                self.findings.append(Finding("unknown", message, source="check"))
            else:
                self.notes.append(message)
        if expected.model or expected.request or expected.ignore:
            self._tie_ignored(expected.ignore)

    @property
    def is_ours(self) -> bool:
        return self._statement.maker == maker()

    @property
    def runtimes(self) -> tuple[str, ...]:
        names = tuple(filter(None, (self.graph.runtime, *self._statement.alike)))
        require(self.graph.runtime or not names, "its graph is for no runtime, so none can be like it")
        require(all(name in FORMATS for name in names), "it names a runtime that this release does not have")
        return names

    @property
    def sides(self) -> tuple[str, ...]:
        """The runtimes that it says it compares."""
        second = self._statement.second
        return (*self._statement.reading.runtimes, *second.reading.runtimes) if second else ()

    def _tie_sides(self, model: Path, expected: Expected, second: Second) -> None:
        statement = self._statement
        if not expected.other:
            require(second.sha256 == statement.source_sha256, "it compares two files; name the second with --other")
        require(second.at == expected.at, f"it compares {' and '.join(second.at) or 'the outputs'}; see --at")
        # Of one file's runtimes, a bundle may compare more than were asked for.
        named = expected.reading.runtime if expected.other else None
        reading = msgspec.structs.replace(expected.reading, runtime=named or self.sides or None)
        for pairing in pairings(model, expected.other, reading, expected.at, hashed=True).each:
            if (*pairing.a.reading.runtimes, *pairing.b.reading.runtimes) == self.sides:
                break
        else:
            raise Rejected(f"it compares {' with '.join(self.sides)}, which was not asked here")
        require(pairing.a.sha256 == statement.source_sha256, f"it is not about {model}")
        require(pairing.b.sha256 == second.sha256, f"it is not about {expected.other}")
        if whg.write(pairing.joint.graph) != self._stored:
            require(not self.is_ours, "its graph is not that of these files, as these options read them")
            self.graph, self.are_outdated = pairing.joint.graph, True
        self.notes.append(f"tied to {model}: it compares {' with '.join(pairing.names)}")

    def _tie_ignored(self, given: tuple[str, ...]) -> None:
        """Patterns that match nothing in this model, as they were meant for others, need not be given."""
        request = self.request
        if set(given) == set(request.ignore):
            return
        either = request.ignoring([*given, *request.ignore], is_shared=True)
        ignored = either.demands(either.lower(self.graph)).ignored
        expect_matches(set(given) - set(request.ignore), ignored, self.graph)
        for pattern in (each.pattern for each in ignored):
            require(pattern in given, f"it was made with --ignore {pattern!r}, which is not given here")
            require(pattern in request.ignore, f"it was made without --ignore {pattern!r}")

    def _tie_question(self, expected: Expected, released: set[str]) -> None:
        asked, wanted = self._statement.request, expected.request
        unlike = [p.name for p in asked.profiles if p.name in built_in_names() and p != built_in(p.name)]
        changed = [name for name in unlike if name in released]
        profiles = tuple(built_in(p.name) if p.name in changed else p for p in asked.profiles)
        renewed = msgspec.structs.replace(asked, profiles=profiles)
        if wanted is None:
            self.notes.append(f"it answers {renewed}; --cert, --profile, --bits or --kernels would hold it to yours")
            self._keep_old_rules(changed)
            own = (name for name in unlike if name not in changed)
            self.findings += [
                Finding("unknown", f"its profile {n} is not the built-in one", source="check") for n in own
            ]
            return
        wanted = wanted.ignoring(asked.ignore)  # which is tied by itself
        if expected.certificate:
            wanted = wanted.auditing(audits(expected.certificate, [self._statement.source_sha256])[0][0])
        if wanted != asked:
            require(wanted == renewed, f"it answers {asked}, and not just what was asked here")
            if self._can_read_for(renewed, expected):
                said = "has changed since; this is the verdict on its new rules"
                self.warnings += [f"the profile {name} {said}" for name in changed]
                self.request, self.are_outdated = renewed, True
            else:
                self._keep_old_rules(changed)
        self.notes.append(f"it answers {renewed if wanted != asked else asked}, as asked")

    def _can_read_for(self, request: Request, expected: Expected) -> bool:
        """A profile may have come to name a runtime. One part has one graph, and another takes the model's file."""
        named = {p.runtime for p in request.profiles if p.runtime and self.graph.source in FORMATS[p.runtime]}
        return named <= {self.graph.runtime} or (len(named) == 1 and expected.model is not None)

    def _keep_old_rules(self, changed: Sequence[str]) -> None:
        """The rules of a built-in profile are meant for many models, so none of them must pick out a node."""
        profiles = tuple(_optional(p) if p.name in changed else p for p in self.request.profiles)
        self.request = msgspec.structs.replace(self.request, profiles=profiles)
        self.warnings += [
            f"the profile {name} has changed since; this is the verdict on its old rules" for name in changed
        ]

    def _tie_model(self, model: Path, given: Reading) -> None:
        statement = self._statement
        # The runtime is part of the question, and no assumption. A built-in profile may have come to name another.
        named = (p.runtime for p in self.request.profiles if p.runtime and self.graph.source in FORMATS[p.runtime])
        runtime = next(named, statement.reading.runtime)
        opened = open_runtimes(model, msgspec.structs.replace(given, runtime=runtime), hashed=True)
        source = as_certified(opened.first(), [statement.source_sha256])
        require(source.sha256 == statement.source_sha256, f"it is not about {model}")
        if (graph := whg.write(source.graph)) != self._stored:
            made = msgspec.structs.replace(statement.reading, runtime=runtime, then=given.then)  # none of its paths
            as_made = open_model(model, made).graph
            if whg.write(as_made) != graph:
                require(_under(as_made) != _under(source.graph), f"it was made with other options for reading {model}")
                raise Rejected(f"it was made {_under(as_made)}, but these options read {model} {_under(source.graph)}")
            require(not self.is_ours, f"its graph is not that of {model}")
            self.graph, self.are_outdated = source.graph, True
        for name in self.runtimes[1:]:
            require(name in opened.possible, f"its graph is not that of {model} on {name}")
            other = opened.source(name).graph
            if not self.is_ours:  # one runtime may have come to state what it took for granted
                other = replace(other, assumptions=source.graph.assumptions)
            require(are_alike(source.graph, other), f"its graph is not that of {model} on {name}")
        self.notes.append(f"tied to {model}: the program and the claims are those of this file")


def _optional(profile: Profile) -> Profile:
    rules = tuple(msgspec.structs.replace(rule, required=False) for rule in profile.rule)
    return msgspec.structs.replace(profile, rule=rules)


def _under(graph: Graph) -> str:
    assumed = " and ".join(assumption.text for assumption in graph.assumptions)
    runtime = f"for the runtime {graph.runtime}, " if graph.runtime else ""
    return runtime + (f"assuming that {assumed}" if assumed else "with no assumption")
