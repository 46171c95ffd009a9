"""Why an operator cannot be applied."""


class InvalidOperator(ValueError):
    """The parameters or operands contradict the operator's definition."""


class GeometryMismatch(InvalidOperator):
    """The operands' sizes do not suit the operator, though other sizes might."""


class NeedsShape(InvalidOperator):
    """The operator's meaning depends on a dimension that was left free."""

    def __init__(self) -> None:
        super().__init__("it depends on a free dimension; fix that with --shape")


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise InvalidOperator(complaint)
