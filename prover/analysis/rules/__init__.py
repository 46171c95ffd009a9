"""The range of each primitive, from the ranges of its arguments.

A range has its tensor's rank, with length 1 along any axis over which it does not vary.
"""

from prover.analysis.rules import elementwise, moves, subsums, sums
from prover.analysis.rules.grain import Grain
from prover_checker import integers, picks
from prover_encodings.algebra import Bounds, Ints, signed
from prover_encodings.exact import EXACT, uniform, union
from prover_encodings.floats import ORDINALS
from prover_encodings.primitives.elementwise import Elementwise
from prover_encodings.primitives.loops import Carry, Final
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.picks import Largest, Peak, Take
from prover_encodings.primitives.sources import Choice, Constant, Float32, Input, Opaque
from prover_encodings.primitives.subsums import Subsums, Terms
from prover_encodings.primitives.sums import Dot
from prover_encodings.stage import Stage


def bounds(stage: Stage, grain: Grain, *args: Bounds[Ints]) -> Bounds[Ints]:
    primitive, rank = stage.primitive, len(stage.shape)
    match primitive:
        case Constant():
            return Bounds(primitive.data, primitive.data)
        case Elementwise():
            return elementwise.rule(primitive, EXACT, *args)
        case Move():
            return moves.move_bounds(primitive, stage.shapes, *args)
        case Dot():
            return sums.dot_bounds(primitive, stage.shapes, grain, *args)
        case Largest():
            return sums.largest_bounds(primitive, stage.shapes, grain, *args)
        case Terms():
            return subsums.terms_bounds(primitive, stage.shapes, grain, *args)
        case Subsums():
            return subsums.subsums_bounds(primitive, stage.shapes, grain, *args)
        case Take():
            return Bounds(*picks.take_rule(*(integers.Bounds(arg.lo, arg.hi) for arg in args)))
        case Peak():
            return uniform((int(args[0].lo.max()), int(args[0].hi.max())))
        case Final():
            return union(args[0], args[1])
        case Input() | Opaque() | Carry():
            return uniform(primitive.limit, rank)
        case Choice():
            return uniform(signed(128), rank)
        case Float32():
            return uniform(ORDINALS, rank)
    raise TypeError(f"{type(primitive).__name__} is no primitive")
