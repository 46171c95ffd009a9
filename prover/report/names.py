"""Shortens names so that they can still be told apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest

_PART = re.compile(r"[^/;]+")
_LONGEST_RUN = 3


def shortened(name: str, width: int) -> str:
    """Of a name on its own. Keeps the end, which is where exporters put the layer."""
    return name if len(name) <= width else "…" + name[1 - width :]


def told_apart(names: Iterable[str], width: int) -> dict[str, str]:
    """A label for each name. One that is too long keeps a part that no other has.

    TensorFlow joins the paths of all the operators that it fuses, so many layers' names end alike.
    """
    distinct = list(dict.fromkeys(names))
    if all(len(name) <= width for name in distinct):
        return {name: name for name in distinct}
    owners = Counter(run for name in distinct for run in {name[start:end] for start, end in _runs(name)})
    labels = {name: _label(name, owners, width) for name in distinct}
    sharers = defaultdict(list)
    for name, label in labels.items():
        sharers[label].append(name)
    for alike in (each for each in sharers.values() if len(each) > 1):
        parting = next(place for place, letters in enumerate(zip_longest(*alike)) if len(set(letters)) > 1)
        start = max(alike[0].rfind(mark, 0, parting) + 1 for mark in "/;")
        start = start if parting - start < width - 2 else parting - width // 2
        labels |= {name: _window(name, start, width) for name in alike}
    return labels


def _runs(name: str) -> Iterator[tuple[int, int]]:
    """Where a few neighbouring parts start and end: the fewest parts first, and of those the last."""
    parts = [part.span() for part in _PART.finditer(name)]
    for count in range(_LONGEST_RUN):
        for first in reversed(range(len(parts) - count)):
            yield parts[first][0], parts[first + count][1]


def _label(name: str, owners: Counter[str], width: int) -> str:
    if len(name) <= width:
        return name
    own = next(((start, end) for start, end in _runs(name) if owners[name[start:end]] == 1), None)
    if own is None:
        return shortened(name, width)
    start, end = own
    if len(name) - start < width:
        return _ending(name, width)
    part, head = name[start:end], width // 2
    if len(marked := "…" * (start > 0) + part + "…" * (end < len(name))) <= width:
        return marked
    return part if len(part) <= width else f"{part[:head]}…{part[head + 1 - width :]}"


def _ending(name: str, width: int) -> str:
    """From the start of a part, unless that wastes half the room."""
    tails = (name[part.start() :] for part in _PART.finditer(name))
    return next((f"…{tail}" for tail in tails if width // 2 <= len(tail) < width), shortened(name, width))


def _window(name: str, start: int, width: int) -> str:
    if len(name) <= width or len(name) - start < width:
        return shortened(name, width)
    return name[: width - 1] + "…" if start <= 0 else f"…{name[start : start + width - 2]}…"
