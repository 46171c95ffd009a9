"""Small things that are done with words."""

from collections.abc import Sequence


def names(text: str) -> frozenset[str]:
    """A set of operators or types, written as words."""
    return frozenset(text.split())


def counted(count: int, noun: str) -> str:
    plural = noun.removesuffix("is") + "es" if noun.endswith("axis") else f"{noun}s"
    return f"{count} {noun if count == 1 else plural}"


def by_number(count: int, singular: str, plural: str) -> str:
    """The form of a word that agrees with a count."""
    return singular if count == 1 else plural


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
