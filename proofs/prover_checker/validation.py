"""The form of all evidence: each field's type, and each array's dtype, rank and range.

The rest of the checker does arithmetic on evidence, and numpy is lenient. It takes `True` for a mask, counts a negative
index from the end, and broadcasts an array of the wrong rank. So nothing gets there before it has passed through here,
whether it comes from a bundle or from the prover in the same process.
"""

import math
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any

import numpy as np

from . import elementwise, moves, sums
from .errors import Rejected, require
from .evidence import (
    Alignment,
    Certificate,
    Claim,
    Counterexample,
    Evidence,
    Lines,
    Norm,
    Outcome,
    Pieces,
    Program,
    Quadratic,
    Ramp,
    Same,
    Shape,
    Size,
    Stage,
    Tree,
    Windows,
)
from .integers import Bounds
from .windows import Window

VERDICTS = "proved", "refuted", "unknown"

# No uint64: numpy mixes it with int64 into floats. Python's own ints stand in for it.
_DTYPES = frozenset(map(np.dtype, ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]))
_MOST_SCALE = 256  # so that no slope underflows as a float
_MOST_SEGMENTS = 1 << 16
_MOST_EFFORT = 1 << 28
_MOST_TIMES = 1 << 40
_MANY = 1 << 32

_broadcast = lru_cache(maxsize=256)(np.broadcast_shapes)

Check = Callable[[Any, str], object]
"""Takes a value and what to call it, and raises `Rejected` if it has the wrong form."""


# Plain values


def _exactly(kind: type, value: Any, what: str) -> None:
    """A subclass will not do: `True` is no integer."""
    if type(value) is not kind:
        raise Rejected(f"{what} must be of type {kind.__name__}, not {type(value).__name__}")


def _integer(value: Any, what: str, lo: int | None = None, hi: int | None = None) -> None:
    _exactly(int, value, what)
    if (lo is not None and value < lo) or (hi is not None and value > hi):
        raise Rejected(f"{what} cannot be {str(value)[:40]}")


_natural = partial(_integer, lo=0)
_positive = partial(_integer, lo=1)
_flag = partial(_exactly, bool)
_text = partial(_exactly, str)


def _one_of(*words: str) -> Check:
    def check(value: Any, what: str) -> None:
        _text(value, what)
        require(value in words, f"{what} cannot be {value[:40]!r}")

    return check


def _optional(present: Check) -> Check:
    return lambda value, what: value is None or present(value, what)


def _list_of(entry: Check) -> Check:
    def check(values: Any, what: str) -> None:
        _exactly(tuple, values, what)
        for value in values:
            entry(value, f"an entry of {what}")

    return check


def _row_of(*entries: Check) -> Check:
    def check(values: Any, what: str) -> None:
        _exactly(tuple, values, what)
        require(len(values) == len(entries), f"{what} must have {len(entries)} entries")
        for entry, value in zip(entries, values, strict=True):
            entry(value, f"an entry of {what}")

    return check


_lengths = _list_of(_optional(_positive))


def _pair(value: Any, what: str) -> None:
    if not (type(value) is tuple and len(value) == 2 and type(value[0]) is type(value[1]) is int):
        _row_of(_integer, _integer)(value, what)  # which says what is wrong


def _interval(value: Any, what: str) -> None:
    _pair(value, what)
    require(value[0] <= value[1], f"{what} is empty")


def _index(program: Program, value: Any, what: str) -> None:
    if type(value) is not int or not 0 <= value < len(program):
        _integer(value, what, 0, len(program) - 1)  # which says what is wrong


def _by_stage(program: Program, values: Any, what: str) -> None:
    _exactly(dict, values, what)
    for index in values:
        _index(program, index, f"a stage of {what}")


# Arrays


def _array(value: Any, what: str, rank: int | None = None, lo: int | None = None, hi: int | None = None) -> None:
    _exactly(np.ndarray, value, what)
    if value.dtype not in _DTYPES:
        holds_ints = value.dtype == object and all(type(element) is int for element in value.flat)
        require(holds_ints, f"{what} must hold integers, not {value.dtype}")
    if rank is not None and rank != value.ndim:
        raise Rejected(f"{what} must have rank {rank}, not {value.ndim}")
    if not value.size:
        raise Rejected(f"{what} has no element")
    if lo is not None and int(value.min()) < lo:
        raise Rejected(f"{what} goes below {lo}")
    if hi is not None and int(value.max()) > hi:
        raise Rejected(f"{what} goes above {hi}")


def _spread_over(shape: Shape, value: Any, what: str) -> None:
    """An array with an entry for each element of a tensor, and length 1 along the axes where it does not vary."""
    _array(value, what, len(shape))
    if not _suits(value.shape, shape):
        raise Rejected(f"{what} does not suit its shape")


@lru_cache(maxsize=256)
def _suits(lengths: Shape, shape: Shape) -> bool:
    return all(n in (1, whole) for n, whole in zip(lengths, shape, strict=True))


def _ends(shape: Shape, value: Any, what: str) -> None:
    _exactly(Bounds, value, what)
    _spread_over(shape, value.lo, what)
    _spread_over(shape, value.hi, what)


def check_bounds(program: Program, index: int, bounds: Bounds) -> None:
    what = f"a range of stage {index}"
    _ends(program[index].shape, bounds, what)
    require(not np.count_nonzero(bounds.hi < bounds.lo), f"{what} is empty")


def check_stages_of(program: Program, ranges: Any) -> None:
    """Each range is for `check_bounds`, when its turn comes."""
    _by_stage(program, ranges, "the ranges")


# The program

_WINDOW: dict[str, Check] = {
    "window": _list_of(_row_of(_positive, _positive, _positive, _integer, _integer, _flag)),
    "axis": partial(_integer, hi=-1),
    "groups": _positive,
}
_SUBSUMS = _WINDOW | {"family": _one_of("prefixes", "any_order", "groups"), "fill": _integer}
_GROUPS = _SUBSUMS | {"taps": partial(_array, rank=2, lo=-1)}
_IEEE: dict[str, Check] = {
    "source": _one_of("ordinal", "float32", "float64"),
    "operations": _list_of(_one_of("add", "multiply", "divide", "narrow")),
    "rounding": _optional(_one_of("even", "away", "truncate")),
    "limit": _interval,
}
_FLOAT32: dict[str, Check] = {
    "operation": _one_of("add", "subtract", "multiply", "divide"),
    "nan": partial(_integer, lo=-elementwise.INFINITY, hi=elementwise.INFINITY),
}
_SLICE = {"ranges": _list_of(_row_of(*[_optional(_integer)] * 3)), "drop": _list_of(_integer)}
_PAD = {
    "widths": _list_of(_row_of(_natural, _natural)),
    "mode": _one_of("constant", "edge", "reflect", "symmetric", "wrap"),
}
_BINARY = "add", "subtract", "multiply", "shift_right", "divide", "minimum", "maximum", "less", "bit_and"

_PRIMITIVES: dict[str, tuple[Collection[int], dict[str, Check]]] = {
    "constant": ([0], {"data": _array}),
    "input": ([0], {"limit": _interval}),
    "opaque": (range(_MANY), {"limit": _interval}),
    "choice": ([1], {}),
    "float32": ([2], _FLOAT32),
    **{op: ([2], {}) for op in _BINARY},
    "absolute": ([1], {}),
    "square_root": ([1], {}),
    "select": ([3], {}),
    "wrap": ([1], {"register": _interval}),
    "lookup": ([1], {"table": partial(_array, rank=1)}),
    "thresholds": ([2], {"table": partial(_array, rank=2)}),
    "ieee": (range(1, _MANY), _IEEE),
    "reshape": ([1], {}),
    "transpose": ([1], {"axes": _list_of(_natural)}),
    "slice": ([1], _SLICE),
    "pad": ([2], _PAD),
    "concatenate": (range(1, _MANY), {"axis": _natural}),
    "gather": ([1], {"places": _list_of(_optional(partial(_array, rank=1, lo=0)))}),
    "pixel_shuffle": ([1], {"factor": _positive}),
    "carry": ([2], {}),
    "final": (range(3, _MANY), {}),
    "take": ([2], {}),
    "peak": ([1], {}),
    "largest": ([1], _WINDOW),
    "dot": ([2], _WINDOW),
    "terms": ([2], _WINDOW),
    "subsums": ([3], _SUBSUMS),
}
"""The closed set: for each, how many arguments it may have, and all its parameters."""


def check_program(program: Program) -> None:
    _exactly(tuple, program, "the program")
    seen: set[tuple[object, ...]] = set()  # many stages have the very same parameters and shapes
    for index, stage in enumerate(program):
        _stage_places(program, stage)
        if (form := (stage.op, len(stage.args), id(stage.params), id(stage.shape))) not in seen:
            _stage_form(stage, f"stage {index}")
            seen.add(form)

    seen.clear()
    for index, stage in enumerate(program):
        _stage_links(program, index, stage)
        shapes = [program[arg].shape for arg in stage.args]
        if (shaped := (stage.op, id(stage.params), stage.shape, *shapes)) not in seen:
            _stage_shape(index, stage, shapes)
            seen.add(shaped)


def _stage_places(program: Program, stage: Any) -> None:
    """The fields that differ from stage to stage."""
    _exactly(Stage, stage, "a stage")
    _text(stage.op, "the primitive of a stage")
    _exactly(tuple, stage.args, "the arguments of a stage")
    for arg in stage.args:
        _index(program, arg, "an argument of a stage")
    _limited(program, stage.guards, "the guards of a stage")
    if stage.node is not None:
        _integer(stage.node, "the node of a stage", 0)
    if stage.loop is not None:
        _index(program, stage.loop, "the loop of a stage")


def _stage_form(stage: Stage, what: str) -> None:
    require(stage.op in _PRIMITIVES, f"there is no primitive {stage.op[:40]!r}")
    counts, params = _PRIMITIVES[stage.op]
    require(len(stage.args) in counts, f"{what} ({stage.op}) cannot have {len(stage.args)} arguments")
    _lengths(stage.shape, f"the shape of {what}")

    _exactly(dict, stage.params, f"the parameters of {what}")
    if stage.op == "subsums" and "taps" in stage.params:
        params = _GROUPS
    if stage.params.keys() != params.keys():
        raise Rejected(f"{what} ({stage.op}) must have the parameters {list(params)}")
    for name, check in params.items():
        check(stage.params[name], f"the {name} of {what}")


def _limited(program: Program, values: Any, what: str) -> None:
    _exactly(tuple, values, what)
    for value in values:
        _exactly(tuple, value, what)
        require(len(value) == 2, "a stage and its limit must have 2 entries")
        _index(program, value[0], what)
        _pair(value[1], what)


def _stage_links(program: Program, index: int, stage: Stage) -> None:
    """Every proof here is an induction along the program, and along time: only a "carry" reads a later stage."""
    read_now = stage.args[:1] if stage.op == "carry" else stage.args
    for earlier in (*read_now, *(guard for guard, _ in stage.guards)):
        if earlier >= index:
            raise Rejected(f"stage {index} reads a stage that is not before it")
    for arg in stage.args:
        if program[arg].op in sums.INSIDE:
            raise Rejected(f"stage {index} reads inside a sum")
    if stage.guards and stage.op != "wrap":
        raise Rejected(f"stage {index} has guards, but is no register")
    if stage.loop is not None and program[stage.loop].op != "final":
        raise Rejected(f"stage {index} lies in no loop")
    if stage.op in elementwise.STEPS:
        require(all(program[arg].op == "constant" for arg in stage.args[1:]), f"stage {index} needs constants")
    if stage.op == "thresholds":
        _array(
            program[stage.args[1]].params["data"], f"the row of stage {index}", None, 0, len(stage.params["table"]) - 1
        )
    if stage.op == "ieee":
        wanted = sum(operation != "narrow" for operation in stage.params["operations"])
        require(len(stage.args) == 1 + wanted, f"stage {index} must have a constant for each operation")


def _stage_shape(index: int, stage: Stage, shapes: list[Shape]) -> None:
    if stage.op in sums.WINDOWED:
        sums.check_operands(stage, shapes)
    elif all(None not in shape for shape in shapes):
        _has_shape(index, stage, _result_shape(stage, shapes))
    elif stage.op != "reshape":  # which suits only some sizes
        for length in 2, 4:
            sized = [tuple(n or length for n in shape) for shape in shapes]
            _has_shape(index, stage, _result_shape(stage, sized))


def _has_shape(index: int, stage: Stage, shape: Shape) -> None:
    if shape == stage.shape:
        return
    suits = len(shape) == len(stage.shape) and all(n in (None, m) for n, m in zip(stage.shape, shape, strict=True))
    require(suits and 0 not in shape, f"stage {index} cannot have the shape {list(shape)}")


def _result_shape(stage: Stage, shapes: list[Shape]) -> Shape:
    if stage.op in moves.MOVES:
        hollow = [np.empty(shape, np.dtype([])) for shape in shapes]  # these hold no bytes
        return moves.MOVES[stage.op](stage, *hollow).shape
    match stage.op:
        case "input" | "opaque":
            return stage.shape
        case "constant":
            return stage.params["data"].shape
        case "peak":
            return ()
        case "final":
            return np.broadcast_shapes(*shapes[:2])
        case "take":
            require(len(shapes[0]) == len(shapes[1]) + 1, "the index of a take has the wrong rank")
            return np.broadcast_shapes(shapes[0][:-1], shapes[1])
    return _broadcast(*shapes)


def _sizes_of(program: Program, shapes: Any, what: str) -> None:
    """Lengths for some stages' free axes."""
    _by_stage(program, shapes, what)
    for index, shape in shapes.items():
        _list_of(_positive)(shape, what)
        _has_shape(index, program[index], shape)


# Certificates


def check_certificate(program: Program, certificate: Certificate) -> None:
    _exactly(Certificate, certificate, "a certificate")
    _index(program, certificate.stage, "the stage of a certificate")
    what = f"a certificate for stage {certificate.stage}"

    check_bounds(program, certificate.stage, certificate.bounds)
    check_bounds(program, certificate.stage, certificate.known)
    _by_stage(program, certificate.premises, f"the premises of {what}")
    for index, premise in certificate.premises.items():
        check_bounds(program, index, premise)
    _list_of(partial(_index, program))(certificate.leaves, f"the leaves of {what}")
    _list_of(partial(_size, program, certificate.stage))(certificate.sizes, f"the sizes of {what}")

    if type(certificate.method) is Lines:
        _lines(program, program[certificate.stage], certificate.method, what)
    elif type(certificate.method) is Alignment:
        _alignment(program, certificate.stage, certificate.method, what)
    elif type(certificate.method) is Norm:
        _norm(program, certificate, certificate.method, what)
    else:
        _one_of("every input", "enumeration", "solver", "affine")(certificate.method, f"the method of {what}")


def _size(program: Program, top: int, size: Any, what: str) -> None:
    _exactly(Size, size, what)
    _sizes_of(program, size.shapes, what)
    stated = program[top].shape
    free = [length for n, length in zip(stated, size.shapes.get(top, stated), strict=True) if n is None]
    require(None not in free, f"{what} leaves its stage free")
    _row_of(*(partial(_integer, lo=0, hi=length - 1) for length in free))(size.position, f"the position of {what}")


def _norm(program: Program, certificate: Certificate, norm: Norm, what: str) -> None:
    _integer(norm.root, f"the root of {what}", 0, certificate.stage - 1)
    require(norm.root in certificate.premises, f"{what} has no range for its root")
    _spread_over(program[norm.root].shape, norm.weights, f"the weights of {what}")
    _array(norm.weights, f"the weights of {what}", None, 1, _MANY)


def _side(value: Any, what: str) -> None:
    _integer(value, what)
    require(value in (-1, 1), f"{what} is no side")


def _lines(program: Program, top: Stage, lines: Lines, what: str) -> None:
    require(top.op == "dot", f"{what} has lines, but its stage is no sum")
    channel = partial(_integer, lo=0, hi=top.shape[top.params["axis"]] - 1)
    _list_of(_row_of(channel, _side))(lines.rows, f"the rows of {what}")
    require(lines.rows, f"{what} has no row")

    _by_stage(program, lines.ramps, f"the ramps of {what}")
    for index, ramp in lines.ramps.items():
        _ramp(program, index, ramp)

    _list_of(partial(_tree, program, lines))(lines.trees, f"the trees of {what}")
    _array(lines.uses, f"the uses of {what}", 1, 0, len(lines.trees) - 1)


def _ramp(program: Program, index: int, ramp: Any) -> None:
    what, shape = f"the ramp of stage {index}", program[index].shape
    _exactly(Ramp, ramp, what)
    _integer(ramp.root, f"the root of {what}", 0, index - 1)
    require(program[ramp.root].shape == shape, f"{what} has a root of another shape")
    _integer(ramp.scale, f"the scale of {what}", 0, _MOST_SCALE)
    _integer(ramp.segments, f"the count of segments of {what}", 1, _MOST_SEGMENTS)
    _spread_over(shape, ramp.slope, f"the slope of {what}")
    require(int(ramp.slope.min()) >= 0, f"{what} does not rise")
    _ends(shape, ramp.error, f"the error of {what}")
    _ends(shape, ramp.limit, f"the limit of {what}")
    _ends(shape, ramp.knees, f"the knees of {what}")


def _tree(program: Program, lines: Lines, tree: Any, what: str) -> None:
    """How many elements a ramp or the leaves have is known only once the cone is."""
    _exactly(Tree, tree, what)
    _array(tree.splits, f"the splits of {what}", 1, -1)
    _by_stage(program, tree.slopes, f"the slopes of {what}")
    for index, slopes in tree.slopes.items():
        require(index in lines.ramps, f"{what} has slopes for stage {index}, which is no ramp")
        _array(slopes, f"the slopes of {what}", 3, 0, 255)
        require(slopes.shape[:2] == (2, len(lines.rows)), f"{what} must have two slopes for each row")
    _list_of(partial(_quadratic, lines, tree))(tree.quadratics, f"the quadratic bounds of {what}")


def _quadratic(lines: Lines, tree: Tree, quadratic: Any, what: str) -> None:
    _exactly(Quadratic, quadratic, what)
    _integer(quadratic.box, f"the box of {what}", 0, len(tree.splits) - 1)
    _integer(quadratic.row, f"the row of {what}", 0, len(lines.rows) - 1)
    _array(quadratic.multipliers, f"the multipliers of {what}", 2, 0, elementwise.INFINITY - 1)
    require(len(quadratic.multipliers) == 6, f"{what} must have multipliers for each of the six facts")


def _alignment(program: Program, top: int, alignment: Alignment, what: str) -> None:
    require(program[top].op == "subtract", f"{what} has links, but its stage is no difference")
    require(all(None not in stage.shape for stage in program[: top + 1]), f"{what} has links, but free sizes")
    require(all(program[arg].shape == program[top].shape for arg in program[top].args), f"{what} broadcasts")
    _exactly(tuple, alignment.links, f"the links of {what}")
    for link in alignment.links:
        check_link(program, top, link)


def check_link(program: Program, top: int, link: Any) -> None:
    require(type(link) in (Same, Windows, Pieces), f"a link cannot be of type {type(link).__name__}")
    _integer(link.b, "the later stage of a link", 0, top - 1)
    _integer(link.a, "the earlier stage of a link", 0, link.b - 1)
    a, b, what = program[link.a], program[link.b], f"the link of stage {link.b}"
    require(a.op not in sums.INSIDE and b.op not in sums.INSIDE, f"{what} is inside a sum")
    if type(link) is Windows:
        _windows(program, link, what)
    if type(link) is Pieces:
        if link.elements is None:
            require(a.shape == b.shape, f"{what} must say which elements go together")
        else:
            _places(link.elements, (math.prod(b.shape),), math.prod(a.shape), f"the elements of {what}")
        _list_of(_row_of(partial(_index, program), partial(_index, program)))(link.roots, f"the roots of {what}")
        require(link.roots, f"{what} has no root")
        require(all(len(set(side)) == len(side) for side in zip(*link.roots, strict=True)), f"{what} repeats a root")
        _list_of(partial(_integer, lo=0, hi=len(b.shape) - 1))(link.axes, f"the axes of {what}")
        _interval(link.aim, f"the aim of {what}")
        _integer(link.effort, f"the effort of {what}", 0, _MOST_EFFORT)


def _places(value: Any, shape: tuple[int, ...], count: int, what: str) -> None:
    _array(value, what, len(shape), 0, count - 1)
    require(value.shape == shape and value.dtype == np.int64, f"{what} must be int64 of shape {list(shape)}")


def _windows(program: Program, link: Windows, what: str) -> None:
    stages = program[link.a], program[link.b]
    require({stage.op for stage in stages} in ({"dot"}, {"largest"}), f"{what} needs two sums, or two pools")
    weights = (program[arg] for stage in stages for arg in stage.args[1:])
    require(all(stage.op == "constant" for stage in weights), f"{what} needs constant weights")
    a, b = (Window(stage, program[stage.args[0]].shape) for stage in stages)
    require(a.terms == b.terms, f"{what} needs as many terms on both sides")

    _places(link.positions, (math.prod(b.positions),), math.prod(a.positions), f"the positions of {what}")
    _places(link.channels, (b.outputs,), a.outputs, f"the channels of {what}")
    _places(link.taps, (b.groups, b.terms), a.terms, f"the taps of {what}")
    require((np.sort(link.taps) == np.arange(a.terms)).all(), f"{what} must take each term once")
    _places(link.times, (2, b.outputs), _MOST_TIMES if stages[0].op == "dot" else 2, f"the factors of {what}")
    require(link.times.all(), f"{what} multiplies by 0")


# Claims and counterexamples


def check_claim(program: Program, claim: Claim) -> None:
    _exactly(Claim, claim, "a claim")
    _natural(claim.node, "the node of a claim")
    _text(claim.site, "the site of a claim")
    _index(program, claim.stage, "the stage of a claim")
    _pair(claim.limit, "the limit of a claim")
    if claim.axis is not None:
        _integer(claim.axis, "the axis of a claim", hi=-1)
    _natural(claim.after, "the count of requirements before a claim")


def check_element(stage: Stage, element: int) -> None:
    _integer(element, "the element that breaks a claim", 0, math.prod(stage.shape) - 1)


def check_counterexample(program: Program, example: Counterexample) -> None:
    _exactly(Counterexample, example, "a counterexample")
    _sizes_of(program, example.shapes, "the shapes of a counterexample")
    _by_stage(program, example.inputs, "the inputs of a counterexample")
    has_state = any(stage.op == "carry" and stage.loop is None for stage in program)
    for index, values in example.inputs.items():
        stage, what = program[index], f"a counterexample's input for stage {index}"
        is_register = bool(stage.guards) and stage.loop is None
        require(stage.op in ("input", "opaque") or is_register, f"stage {index} is no input")
        _array(values, what, len(stage.shape) + has_state)
        step_shape = values.shape[1:] if has_state else values.shape
        require(step_shape == example.shapes.get(index, stage.shape), f"stage {index} is no input of that shape")
        lo, hi = stage.params["register" if is_register else "limit"]
        inside = lo <= int(values.min()) and int(values.max()) <= hi
        require(inside, f"a counterexample lies outside the range of its input, stage {index}")
    if has_state:
        require(len({len(values) for values in example.inputs.values()}) <= 1, "a stream's inputs differ in length")


def check_statements(evidence: Evidence) -> None:
    """All that the checks above do not get to see. The program must have passed."""
    program = evidence.program
    _limited(program, evidence.requirements, "the requirements")
    _exactly(tuple, evidence.certificates, "the certificates")
    _exactly(tuple, evidence.counterexamples, "the counterexamples")
    _list_of(partial(_outcome, evidence))(evidence.outcomes, "the outcomes")
    _flag(evidence.exhaustive, "`exhaustive`")
    _text(evidence.question, "the question")
    _list_of(_row_of(_text, _text))(evidence.assumptions, "the assumptions")
    _list_of(_row_of(_one_of(*VERDICTS), _text))(evidence.remarks, "the remarks")


def _outcome(evidence: Evidence, outcome: Any, what: str) -> None:
    _exactly(Outcome, outcome, what)
    check_claim(evidence.program, outcome.claim)
    _one_of(*VERDICTS)(outcome.verdict, "the verdict of a claim")
    _flag(outcome.counts, "whether a claim counts")
    _optional(_natural)(outcome.counterexample, "the number of a counterexample")
    if outcome.verdict == "refuted":
        require(outcome.counterexample in range(len(evidence.counterexamples)), "a counterexample is missing")
