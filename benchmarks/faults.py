"""Faults that are made from a module's syntax tree, and put into a process that has loaded it."""

import ast
import gc
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType

_OPERATORS = [
    (ast.Add, ast.Sub), (ast.Mult, ast.FloorDiv), (ast.Div, ast.Mult), (ast.Mod, ast.FloorDiv),
    (ast.LShift, ast.RShift), (ast.BitAnd, ast.BitOr), (ast.And, ast.Or), (ast.Lt, ast.LtE), (ast.Gt, ast.GtE),
    (ast.Lt, ast.Gt), (ast.LtE, ast.GtE), (ast.Eq, ast.NotEq), (ast.Is, ast.IsNot), (ast.In, ast.NotIn),
]  # fmt: skip
_NAMES = [
    ("lo", "hi"), ("min", "max"), ("minimum", "maximum"), ("argmin", "argmax"), ("any", "all"), ("add", "subtract"),
    ("floor", "ceil"), ("before", "after"), ("stride", "dilation"), ("positive", "negative"), ("lower", "upper"),
    ("union", "intersection"),
]  # fmt: skip


@dataclass(frozen=True)
class Fault:
    """`old` gives way to `new`; or, if `new` is a statement, that goes before it."""

    path: Path
    old: ast.AST
    new: ast.AST

    @property
    def line(self) -> int:
        return self.old.lineno

    def __str__(self) -> str:
        change = f"`{ast.unparse(self.old)}` to" if isinstance(self.new, ast.expr) else "first"
        return f"{'/'.join(self.path.parts[-2:])}:{self.line}: {change} `{ast.unparse(self.new)}`"

    def inject(self) -> None:
        """Gives the module's functions their faulty code, wherever they have been imported or wrapped."""
        fault = self

        class Seeder(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST | list[ast.AST]:
                if _place(node) != _place(fault.old):
                    return self.generic_visit(node)
                for part in ast.walk(fault.new):
                    ast.copy_location(part, node)
                return fault.new if isinstance(fault.new, ast.expr) else [fault.new, node]

        module = compile(Seeder().visit(ast.parse(self.path.read_text())), str(self.path), "exec")
        codes = {(code.co_qualname, code.co_firstlineno): code for code in _nested(module)}
        for function in gc.get_objects():
            if type(function) is FunctionType and (code := function.__code__).co_filename == str(self.path):
                function.__code__ = codes.get((code.co_qualname, code.co_firstlineno), code)


def _place(node: ast.AST) -> tuple[object, ...]:
    return type(node), *(getattr(node, name, None) for name in ("lineno", "col_offset", "end_lineno", "end_col_offset"))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _partners(pairs: list[tuple], one: object) -> list:
    return [pair[pair[0] == one] for pair in pairs if one in pair]


def _slips(node: ast.AST) -> Iterator[ast.expr]:
    """What a tired programmer might have written instead."""
    match node:
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield from (ast.Constant(value + step) for step in (-1, 1))
        case ast.BinOp(left, op, right):
            yield from (ast.BinOp(left, other(), right) for other in _partners(_OPERATORS, type(op)))
            yield from (left, ast.BinOp(node, ast.Sub(), ast.Constant(1)), ast.BinOp(node, ast.Add(), ast.Constant(1)))
        case ast.BoolOp(op, values):
            yield from (ast.BoolOp(other(), values) for other in _partners(_OPERATORS, type(op)))
        case ast.Compare(left, [op, *rest], others):
            yield from (ast.Compare(left, [other(), *rest], others) for other in _partners(_OPERATORS, type(op)))
        case ast.UnaryOp(_, operand):
            yield operand
        case ast.IfExp(_, body, orelse):
            yield from (body, orelse)
        case ast.Attribute(value, name, ast.Load()):
            yield from (ast.Attribute(value, other, ast.Load()) for other in _partners(_NAMES, name))
        case ast.Name(name, ast.Load()):
            yield from (ast.Name(other, ast.Load()) for other in _partners(_NAMES, name))


def _running(node: ast.AST, inside: bool = False) -> Iterator[ast.AST]:
    """What runs when a function is called, less its assertions."""
    if inside:
        yield node
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        children, inside = node.body if isinstance(node.body, list) else [node.body], True
    else:
        children = [] if isinstance(node, ast.Assert | ast.AnnAssign | ast.Raise) else list(ast.iter_child_nodes(node))
    for child in children:
        yield from _running(child, inside)


def of(path: Path) -> list[Fault]:
    return [Fault(path, node, new) for node in _running(ast.parse(path.read_text())) for new in _slips(node)]


def omissions(path: Path) -> list[Fault]:
    """Each leaves out one call that can reject evidence, or one part of what a `require` asks."""
    found = []
    for node in _running(ast.parse(path.read_text())):
        match node:
            case ast.Expr(ast.Call(ast.Name("require"), [ast.BoolOp(ast.And(), parts), _])):
                found += [Fault(path, part, ast.Constant(True)) for part in parts]
            case ast.Expr(ast.Call(function) as call) if _can_reject(path, ast.unparse(function)):
                found.append(Fault(path, call, ast.Constant(None)))
    return found


def _can_reject(path: Path, function: str) -> bool:
    words = "require", "check", "accept", "_enumerate"
    is_validation = path.name == "validation.py" and not function.startswith("seen.")  # which only spares work
    return is_validation or any(word in function for word in words)


def forget(paths: Collection[str]) -> None:
    """Empties those modules' caches, which hold right answers."""
    for module in [module for module in sys.modules.values() if getattr(module, "__file__", None) in paths]:
        for cached in (value for value in vars(module).values() if hasattr(value, "cache_clear")):
            cached.cache_clear()


@contextmanager
def lines_run(paths: Collection[str], raising: bool = False) -> Iterator[set[tuple[str, int]]]:
    """With `raising`, only those that an exception passes through."""
    places = set()

    def trace(frame, event, _):
        if frame.f_code.co_filename in paths:
            frame.f_trace_lines = not raising
            if event == "exception" or not raising:
                places.add((frame.f_code.co_filename, frame.f_lineno))
            return trace
        return None

    forget(paths)
    sys.settrace(trace)
    try:
        yield places
    finally:
        sys.settrace(None)


def on_entry(function: FunctionType, statement: str) -> Fault:
    """A statement that a function runs before its own."""
    path = Path(function.__code__.co_filename)
    definitions = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.FunctionDef))
    own = min((d for d in definitions if d.lineno >= function.__code__.co_firstlineno), key=lambda d: d.lineno)
    return Fault(path, own.body[ast.get_docstring(own) is not None], ast.parse(statement).body[0])
