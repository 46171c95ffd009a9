"""Writes out how a node comes to one element of one of its sites, and names the cause."""

from prover.explanation.elements import SUMS, index_of, number, summands, value_at
from prover.explanation.story import Breakdown, Cause, Step, Term
from prover.graph.program import Lowered
from prover.graph.run import Run
from prover_encodings.algebra import Interval, contains
from prover_encodings.primitives import elementwise as each
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.steps import Ieee, Steps
from prover_encodings.primitives.subsums import Subsums, Terms
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import size
from prover_encodings.sites import Role, Site
from prover_encodings.stage import Stage

_SIGNS = {
    each.Add: "+", each.Subtract: "-", each.Multiply: "*", each.ShiftRight: ">>", each.Divide: "//", each.Less: "<",
    each.BitAnd: "&",
}  # fmt: skip
_CALLS = {each.Minimum: "min", each.Maximum: "max", each.Absolute: "abs", each.Lookup: "table", Ieee: "scaled"}
_DEEPEST, _MOST_TERMS = 4, 8


class Working:
    """`steps` lead up to the element, and `sum` is the last weighted sum among them."""

    def __init__(self, run: Run, node: Lowered, site: Site, element: int) -> None:
        self._run, self._node, self._own = run, node, set(node.stages)
        self._names = {s.stage: s for s in reversed(node.sites) if s.role is not Role.OPERAND}
        self._names |= {s.stage: s for s in node.sites if s.role is Role.ACC}
        self._operands = {s.stage: s.name for s in node.sites if s.role in (Role.OPERAND, Role.INPUT)}
        self._steps: dict[tuple[Stage, int], Step] = {}
        self.sum: Breakdown | None = None
        self._write(site, element)
        self.steps = tuple(self._steps.values())

    def _write(self, site: Site, element: int) -> None:
        stage = site.stage
        if (stage, element) in self._steps:
            return
        if found := self._sum(site, element):
            self.sum = found
            formula, numbers = "products", str(found.products)
            if isinstance(stage.primitive, Terms):
                formula, numbers = "x * weight", f"{found.terms[0].x} * {found.terms[0].weight}"
            elif found.bias:
                formula, numbers = "bias + products", f"{found.bias} + {found.products}"
        else:
            formula, numbers = self._expand(stage, element, 0)
        self._steps[stage, element] = Step(site.name, formula, numbers, value_at(self._run, stage, element))

    def _sum(self, site: Site, element: int) -> Breakdown | None:
        stage, run = site.stage, self._run
        mac = next((mac for mac in self._node.recorder.sums if site.name == f"{mac.prefix}.acc"), None)
        if mac:
            # The finished sum may be written in other stages than these, but it has this value.
            stage = Stage(Dot(mac.taps), (mac.x, mac.weights), stage.shape)
        if not isinstance(stage.primitive, SUMS):
            return None
        products, bias = summands(run, stage, element)
        channel = index_of(stage, element)[stage.primitive.taps.axis - isinstance(stage.primitive, Subsums | Terms)]
        if mac:
            bias = value_at(run, mac.bias, channel % size(mac.bias.shape))
        total = sum(product.value for product in products)
        side = 1 if total + bias >= 0 else -1
        largest = sorted(products, key=lambda product: -side * product.value)[:_MOST_TERMS]
        terms = tuple(
            Term(None if p.source is None else index_of(stage.args[0], p.source), p.x, p.weight, p.value)
            for p in largest
        )
        return Breakdown(site.name, channel, len(products), total, bias, terms)

    def _operand(self, stage: Stage, element: int, depth: int) -> tuple[str, str]:
        site = self._names.get(stage)
        if not site or stage not in self._own or not stage.args:
            return self._expand(stage, element, depth)
        self._write(site, element)
        return site.name, str(value_at(self._run, stage, element))

    def _expand(self, stage: Stage, element: int, depth: int) -> tuple[str, str]:
        """The element as a formula, in names and in numbers."""
        primitive, value = stage.primitive, value_at(self._run, stage, element)
        shown, kind = str(number(stage, value)), type(primitive)
        if stage not in self._own or not stage.args:
            return (shown if stage.data is not None else self._operands.get(stage, "in")), shown
        name = _CALLS.get(kind, kind.__name__.lower())
        if depth > _DEEPEST or not isinstance(primitive, each.Elementwise | Move):
            return f"{name}(...)", shown
        reads = zip(stage.args, primitive.reads(stage.shapes, element), strict=True)
        args = [(arg, int(read[0])) for arg, read in reads if len(read)][: 1 if isinstance(primitive, Steps) else None]
        if isinstance(primitive, Move) or (kind is each.Wrap and value_at(self._run, *args[0]) == value):
            return self._operand(*args[0], depth)
        names, numbers = zip(*(self._operand(*arg, depth + 1) for arg in args), strict=True)
        if kind not in _SIGNS:
            return f"{name}({', '.join(names)})", f"{name}({', '.join(numbers)})"
        form = f"({{}} {_SIGNS[kind]} {{}})" if depth else f"{{}} {_SIGNS[kind]} {{}}"
        return form.format(*names), form.format(*numbers)


def cause(working: Working, site: Site, limit: Interval) -> Cause:
    total, value = working.sum, working.steps[-1].value
    end = limit[value > limit[1]]
    if site.stage.data is not None:
        kind = "bias" if site.role is Role.BIAS else "constant"
        return Cause(kind, f"the {kind}: it is out of range whatever the input")  # type: ignore[arg-type]
    if total is None:
        return Cause("operands", f"the operands: they take it {abs(value - end)} past the limit")
    finished = total.bias + total.products
    if total.site != site.name and abs(value) > 2 * abs(finished):
        return Cause("scaling", f"the scaling: it takes {total.site} from {finished} to {value}")
    side = 1 if finished >= 0 else -1
    if side * total.bias <= side * total.products:
        if isinstance(site.stage.primitive, Terms):
            return Cause("products", f"one product: it lies {abs(value - end)} past the limit")
        share = f", and the bias {total.bias}" if total.bias else ""
        return Cause("products", f"the products: they add {total.products}{share}")
    if total.site != site.name:
        return Cause("bias", f"the bias: it gives {total.bias} of {total.site}'s {finished}")
    if not contains(limit, (total.bias, total.bias)):
        return Cause("bias", f"the bias: alone it lies {abs(total.bias - end)} past the limit")
    return Cause(
        "bias", f"the bias: it leaves room for {abs(end - total.bias)}, and the products take {abs(total.products)}"
    )
