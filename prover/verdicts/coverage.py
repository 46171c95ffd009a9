"""Which runtimes a run covers, what is asked of each, and how their verdicts make one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec

from prover.claims.request import Request
from prover.errors import InputError
from prover.graph.likeness import are_alike
from prover.sources.source import Opened, Source
from prover.verdicts.results import RuntimeVerdict


@dataclass(frozen=True)
class Question:
    """What is asked of one graph. It answers for all the `runtimes` that have that very graph."""

    source: Source
    request: Request
    runtimes: tuple[str, ...]


@dataclass(frozen=True)
class Coverage:
    """`order` has every runtime's name. Those that are `left_out` have their verdicts from reading alone."""

    request: Request
    questions: tuple[Question, ...]
    order: tuple[str, ...]
    left_out: tuple[RuntimeVerdict, ...] = ()


def coverage(opened: Opened, request: Request, is_audit: bool = False) -> Coverage:
    """The plain command covers all the usual runtimes, and any other question the first that can run the model.

    The user may name runtimes in place of those. A profile that names one adds it, and is asked of that one alone.
    """
    own = [profile for profile in request.profiles if profile.runtime and profile.runtime in opened.possible]
    common = msgspec.structs.replace(request, profiles=tuple(p for p in request.profiles if p not in own))
    left_out: list[RuntimeVerdict] = []
    base: Sequence[str]
    if is_audit or request.widths or (not opened.are_named and not common.asks_nothing):
        base = opened.first().reading.runtimes or [""]
    elif opened.are_named:
        base = opened.chosen
    elif own:
        base = []
    else:
        left_out = _unfit(opened)
        base = [name for name in opened.chosen if name not in {each.name for each in left_out}]

    asked = dict.fromkeys(base, common)
    nothing = Request().ignoring(request.ignore, request.is_shared)
    for profile in own:
        earlier = asked.get(profile.runtime or "", nothing)
        asked[profile.runtime or ""] = msgspec.structs.replace(earlier, profiles=(*earlier.profiles, profile))

    order = tuple(filter(None, opened.chosen if left_out else asked))
    questions = _merged(Question(opened.source(name), each, (name,) * bool(name)) for name, each in asked.items())
    if len(questions) > 1:  # a pattern of --ignore need match on only one of them
        questions = [replace(q, request=q.request.ignoring(request.ignore, is_shared=True)) for q in questions]
    return Coverage(request, tuple(questions), order, tuple(left_out))


def _unfit(opened: Opened) -> list[RuntimeVerdict]:
    """The runtimes that lack a kernel, which count only if all do; and those for which the file makes no sense."""
    unsupported, unread = [], []
    for name in opened.chosen:
        try:
            if missing := opened.read(name).missing_kernel:
                unsupported.append(RuntimeVerdict(name, "unsupported", missing))
        except InputError as error:
            unread.append(RuntimeVerdict(name, "unknown", f"the model cannot be read as it would run there: {error}"))
    if len(unread) + len(unsupported) < len(opened.chosen):
        return unsupported + unread
    return []


def _merged(questions: Iterable[Question]) -> list[Question]:
    distinct: list[Question] = []
    for new in questions:
        for place, old in enumerate(distinct):
            if old.request == new.request and are_alike(old.source.graph, new.source.graph):
                distinct[place] = replace(old, runtimes=old.runtimes + new.runtimes)
                break
        else:
            distinct.append(new)
    return distinct
