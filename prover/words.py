"""Small things that are done with words."""


def names(text: str) -> frozenset[str]:
    """A set of operators or types, written as words."""
    return frozenset(text.split())


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
