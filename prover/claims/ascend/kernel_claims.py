"""Applies kernel tables to a program: each kernel that could run a node is one option of its claims."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from prover.claims.ascend import fractal_layout
from prover.claims.ascend.dtypes import FLOATS, STORAGE_BITS, holds_integers, loss, required, storage_bits
from prover.claims.ascend.tables import Slot, Table
from prover.claims.claim import Claim, Demands, Finding, Theorem
from prover.graph.model import Graph
from prover.graph.program import Program
from prover_encodings.operators import arithmetic, onnxruntime, pointwise, rescaled
from prover_encodings.operators.base import Operator
from prover_encodings.shapes import Shape, describe
from prover_encodings.sites import INTEGER_TYPES, Declared, Recorder, Role, Site
from prover_encodings.stage import Stage

_ARITHMETIC: dict[str, tuple[str, Callable[[Stage, Stage], Stage]]] = {
    "Mul": ("*", operator.mul),
    "Add": ("+", operator.add),
    "Sub": ("-", operator.sub),
}
_TRANS_DATA = "TransData"
OP_TYPES = (*_ARITHMETIC, _TRANS_DATA)

_FOUR_BITS = "int4 has the width of float4 for the runtime, but not for the compiler"


@dataclass(frozen=True)
class _Option:
    """A kernel, and the type in which it holds each part of the node. The least `rank` is the narrowest."""

    rank: tuple[int, ...]
    name: str
    dtypes: dict[str, str]
    unconfirmed: str = ""
    columns: int | None = None


@dataclass(frozen=True)
class _Need:
    """One kernel that a node needs, and the options for it."""

    source: str
    what: str
    options: list[_Option]


def _arithmetic(node: Operator) -> tuple[str, tuple[int, int]] | None:
    """The CANN operator that does a node's arithmetic, and the zero points that come off its operands first."""
    match node:
        case pointwise.Multiply() | arithmetic.ShiftedMultiply():
            return "Mul", (0, 0)
        case rescaled.RescaledMultiply():
            return "Mul", node.zeros
        case onnxruntime.QLinearMultiply():
            return "Mul", (node.a.zero_point, node.b.zero_point)
        case pointwise.Add():
            return "Add", (0, 0)
        case pointwise.Subtract():
            return "Sub", (0, 0)
    return None


def _integer_types(bits: int | None) -> list[str]:
    return [f"uint{bits}", f"int{bits}"] if bits else []


def _arithmetic_options(table: Table, shapes: Sequence[Shape]) -> Iterator[_Option]:
    sign = _ARITHMETIC[table.op_type][0]
    for kernel in table.kernels:
        slots = kernel.slots(2)
        if not (
            slots
            and all(holds_integers(s.dtype) and s.takes("ND", shape) for s, shape in zip(slots, shapes, strict=True))
        ):
            continue
        signatures = [[slot.dtype for slot in slots]]
        if all(slot.by_width and slot.dtype == slots[0].dtype and "int" in slot.dtype for slot in slots):
            # Wrapping arithmetic is the same with and without a sign.
            signatures += ([dtype] * 3 for dtype in _integer_types(storage_bits(slots[0].dtype)))
        for a, b, y in signatures:
            if "bool" not in (a, b, y) or table.op_type == "Mul":  # only "and" is arithmetic on 0 and 1
                bits = [STORAGE_BITS[dtype] for dtype in (a, b, y)]
                rank = max(bits), y in FLOATS, sum(bits), list(STORAGE_BITS).index(y)
                yield _Option(rank, f"{kernel.name} ({a} {sign} {b} -> {y})", {"a": a, "b": b, "y": y})


def _moved_types(source: Slot, target: Slot) -> list[str]:
    """The types that a TransData kernel passes through unchanged."""
    first, second = (
        [slot.dtype, *(_integer_types(storage_bits(slot.dtype)) if slot.by_width else ())] for slot in (source, target)
    )
    floats_too = not (source.by_width and target.by_width)
    return [t for t in first if t in second and holds_integers(t) and (t in INTEGER_TYPES or floats_too)]


def _layout_options(table: Table, part: str, tensor: Declared) -> Iterator[_Option]:
    for kernel in table.kernels:
        for preference, layout in enumerate(fractal_layout.FORMATS):
            slots = kernel.slots(1, src_format="ND", dst_format=layout, src_subformat=0, dst_subformat=0, groups=1)
            if not (slots and slots[0].takes("ND", tensor.shape)):
                continue
            for dtype in _moved_types(*slots):
                bits, columns = STORAGE_BITS[dtype], fractal_layout.block_columns(layout, STORAGE_BITS[dtype])
                padded, borrowed = fractal_layout.padded_shape(tensor.shape, columns), dtype != slots[0].dtype
                # Values are packed into 4 bits only if the model has them so.
                if slots[1].takes(layout, padded) and (bits > 4 or dtype == tensor.dtype):
                    rank = bits, dtype != tensor.dtype, list(STORAGE_BITS).index(dtype), preference, borrowed
                    name = f"{kernel.name} ({dtype}, ND {describe(tensor.shape)} -> {layout} {describe(padded)})"
                    yield _Option(rank, name, {part: dtype}, _FOUR_BITS if bits == 4 and borrowed else "", columns)


def _narrowest_first(options: Iterator[_Option]) -> list[_Option]:
    """Of options with the same types, only the best is worth deciding."""
    distinct: dict[object, _Option] = {}
    for option in sorted(options, key=lambda option: option.rank):
        distinct.setdefault(tuple(option.dtypes.values()), option)
    return list(distinct.values())


def _site_name(part: str, dtype: str) -> str:
    return f"kernel.{part}.{dtype}_loss" if dtype in FLOATS else f"kernel.{part}"


class Kernels:
    """A node's parts are `a`, `b` and `y` for arithmetic, and `x`, `w` and `y` for a weighted sum."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables

    def _needs(self, node: Operator, at: Recorder) -> Iterator[_Need]:
        op_type, _ = _arithmetic(node) or (None, None)
        tensors = *at.inputs[:2], *at.outputs[:1]
        for table in self._tables:
            source = " ".join(filter(None, [table.chip, table.op_type]))
            if table.op_type == op_type:
                options = _narrowest_first(_arithmetic_options(table, [tensor.shape for tensor in tensors]))
                yield _Need(source, "integers of these shapes", options)
            elif table.op_type == _TRANS_DATA and at.mac:
                for part, tensor in zip("xwy", tensors, strict=True):
                    options = _narrowest_first(_layout_options(table, part, tensor))
                    yield _Need(f"{source} {part}", "this tensor from ND to FRACTAL_NZ", options)

    def add_probes(self, graph: Graph, index: int, at: Recorder) -> None:
        node = graph.nodes[index].operator
        held = dict.fromkeys(pair for need in self._needs(node, at) for o in need.options for pair in o.dtypes.items())
        if not held:
            return
        a, b = at.operands[:2]
        if found := _arithmetic(node):
            op_type, zeros = found
            a, b = a - zeros[0], b - zeros[1]
            parts = {"a": a, "b": b, "y": _ARITHMETIC[op_type][1](a, b)}
        else:
            parts = {"x": a, "w": b, "y": next(site.stage for site in at.sites if site.role is Role.OUTPUT)}
        sites = [
            Site(name, Role.PROBE, loss(parts[part], FLOATS[dtype]) if dtype in FLOATS else parts[part])
            for name, (part, dtype) in {_site_name(*pair): pair for pair in sorted(held)}.items()
        ]
        # Arithmetic comes first in its node, so that no failure in rescaling its result can hide it.
        at.sites = sites + at.sites if found else at.sites + sites

    def demands(self, program: Program) -> Demands:
        graph, demands = program.graph, Demands()
        uncovered: dict[str, list[str]] = {}
        first_use: dict[int, int] = {}  # of each C0
        for index, node in program.nodes.items():
            needs = list(self._needs(graph.nodes[index].operator, node.recorder))
            if not needs and any(site.role is Role.OUTPUT for site in node.sites):
                uncovered.setdefault(graph.nodes[index].operator.name, []).append(str(index))
            for need in needs:
                demands.claims += _claims(index, need)
                if not need.options:
                    demands.findings.append(Finding("unknown", f"no kernel takes {need.what}", index, need.source))
                first_use = {o.columns: index for o in need.options if o.columns} | first_use
        for columns, index in sorted(first_use.items()):
            statement = f"ND to FRACTAL_NZ with C0 = {columns} is one-to-one, as it is for every shape"
            demands.theorems.append(Theorem(index, _TRANS_DATA, statement, fractal_layout.one_to_one(columns)))
        if not (demands.claims or demands.findings):
            demands.findings.append(Finding("unknown", "the kernel tables cover no node", source="kernels"))
        if uncovered:
            listed = "; ".join(f"{op} (node {', '.join(nodes)})" for op, nodes in uncovered.items())
            demands.notes.append(f"not covered by a kernel table: {listed}")
        slots = (slot for t in self._tables for k in t.kernels for slot in (*k.inputs, *k.outputs) if slot)
        if strange := sorted({repr(slot.dtype) for slot in slots if not storage_bits(slot.dtype)}):
            demands.notes.append(f"kernels of an unknown type are passed over: {', '.join(strange)}")
        return demands


def _claims(node: int, need: _Need) -> Iterator[Claim]:
    for option in need.options:
        for part, dtype in option.dtypes.items():
            rule = f"{dtype} must lose no bit of it" if dtype in FLOATS else f"it must fit {dtype}"
            site, limit = _site_name(part, dtype), required(dtype)
            yield Claim(node, site, limit, need.source, rule, unconfirmed=option.unconfirmed, option=option.name)
