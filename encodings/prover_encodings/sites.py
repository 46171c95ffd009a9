"""Sites: the named stages of a node, which claims are about."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import msgspec

from .algebra import Interval, contains, signed, signed_bits, unsigned
from .errors import expect
from .exact import greatest, least
from .floats import ORDINALS
from .primitives.elementwise import Wrap
from .primitives.sources import Estimator, Opaque
from .shapes import Shape
from .stage import Stage, apply, wrap
from .window import Taps

_MOST_BITS = 64
"""Refused past it: bits of a tensor or of a register."""

INTEGER_TYPES: dict[str, Interval] = {
    "bool": unsigned(1),
    **{f"int{bits}": signed(bits) for bits in (4, 8, 16, 32, 48, 64)},
    **{f"uint{bits}": unsigned(bits) for bits in (4, 8, 16, 32, 64)},
}


def type_limit(dtype: str) -> Interval:
    """Any type that is not an integer is held as float32 ordinals."""
    return INTEGER_TYPES.get(dtype, ORDINALS)


def opaque(dtype: str, shape: Shape, *args: Stage, estimator: Estimator | None = None) -> Stage:
    """To a proof, any value of a type. With an estimator, `prove run` can go on from its result."""
    return apply(Opaque(type_limit(dtype), estimator), args, shape, dtype not in INTEGER_TYPES)


class Role(StrEnum):
    """What a site is to a profile."""

    INPUT = "input"  # an operand that no node computes: a graph input or a constant
    OPERAND = "operand"  # an operand that is an earlier node's output
    ACTIVATION = "activation"  # what a multiply-accumulate multiplies, zero points taken off
    WEIGHT = "weight"
    BIAS = "bias"
    TERM = "term"  # one product
    PARTIAL = "partial"  # a running sum
    ACC = "acc"  # a finished sum, bias included
    PRODUCT = "product"  # a double-width intermediate of a requantisation
    VALUE = "value"  # any other intermediate
    CONDITION = "condition"  # a quantity that exists only to state a requirement
    WRAP = "wrap"  # a value before a wrap that the format defines
    OUTPUT = "output"
    PROBE = "probe"  # an intermediate that only some target has


class Budget(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A register that a user's files give a sum: the sums that it holds, its width, and the claim in words."""

    limit: tuple[int, int]
    bits: int
    rule: str


class Sizing(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What an FPGA's tools know of a sum, whose register they are free to size.

    `by_type` is its range if each input can be anything of its type.
    """

    by_type: tuple[int, int]
    declared: Budget | None = None

    def __post_init__(self) -> None:
        expect(all(lo <= hi for lo, hi in (self.by_type, self.budget.limit)), "a sum's range is empty")

    @property
    def budget(self) -> Budget:
        return self.declared or Budget(signed(32), 32, "the sum must fit int32")

    def saved_bits(self, proved: Interval) -> int:
        """Against the declared register or, with none, the one that the types ask for."""
        return (self.declared.bits if self.declared else register_bits(self.by_type)) - register_bits(proved)


def register_bits(limit: Interval) -> int:
    """Of the narrowest register for a range. It is unsigned if that serves."""
    return signed_bits(*limit) if limit[0] < 0 else max(limit[1].bit_length(), 1)


class Site(msgspec.Struct, frozen=True, eq=False):
    """`limit` is the format's own claim or, for a defined wrap, its register. After a `fatal` limit
    is broken, the rest of the run means nothing. `axis` is the stage's channel axis. A `premise`
    is claimed whatever the question, since all else in the graph was read on the strength of it. `kept` is
    what a run goes on with in the stage's place, where the format does something other than wrap it.

    A probe with a limit is the runtime's own. If it `is_run`, a run already has what its register does to the result.
    """

    name: str
    role: Role
    stage: Stage
    limit: Interval | None = None
    fatal: bool = False
    rule: str = ""
    axis: int | None = None
    sizing: Sizing | None = None
    premise: bool = False
    kept: Stage | None = None
    remedy: str = ""
    saturates: bool = False
    is_run: bool = False


class Declared(NamedTuple):
    """What the graph says of one of a node's tensors."""

    dtype: str
    shape: Shape


@dataclass(frozen=True, eq=False)
class Mac:
    """A sum in a node, for the targets that look inside it. A pool's is not `weighted`: it has ones.

    `x` and `weights` have their zero points taken off, and the `stored` ones do not. The bias has
    one value, or one for each output channel.
    """

    prefix: str
    taps: Taps
    x: Stage
    weights: Stage
    stored_x: Stage
    stored_weights: Stage
    x_zero: Stage
    bias: Stage
    weighted: bool = True


@dataclass
class Recorder:
    """Collects a node's sites while its operator writes the stages.

    In a `strict` graph every broken limit is fatal. `axis` is the channel axis of the next sites.
    """

    inputs: Sequence[Declared] = ()
    outputs: Sequence[Declared] = ()
    strict: bool = False
    operands: Sequence[Stage] = ()
    axis: int | None = None
    sites: list[Site] = field(default_factory=list)
    sums: list[Mac] = field(default_factory=list)

    @property
    def mac(self) -> Mac | None:
        return next((mac for mac in self.sums if mac.weighted), None)

    def mark(
        self, name: str, stage: Stage, role: Role = Role.VALUE, limit: Interval | None = None, rule: str = ""
    ) -> Stage:
        """Names a stage. A `limit` is a claim that later stages do not rely on."""
        self.record(Site(name, role, stage, limit, self.strict and limit is not None, rule, self.axis))
        return stage

    def register(
        self, name: str, stage: Stage, bits: int, role: Role = Role.VALUE, rule: str = "", after: Sequence[Site] = ()
    ) -> Stage:
        """Claims that a stage fits a signed register, and returns what that register holds.

        `after` are the sites that passed through the register on the way.
        """
        expect(1 <= bits <= _MOST_BITS, f"a register has 1 to {_MOST_BITS} bits, not {bits}")
        self.mark(name, stage, role, signed(bits), rule)
        return hold(stage, signed(bits), after)

    def keep(self, stage: Stage, register: Interval) -> Stage:
        """Holds a stage that equals the last site's while that fits, and is otherwise not its wrapped value."""
        kept = hold(stage, register, self.sites[-1:])
        self.sites[-1] = msgspec.structs.replace(self.sites[-1], kept=kept)
        return kept

    def sized(self, name: str, stage: Stage, sizing: Sizing) -> Stage:
        """Claims that a sum fits the register that it has so far. It stays exact, since that may yet be widened."""
        self.record(Site(name, Role.ACC, stage, sizing.budget.limit, False, sizing.budget.rule, self.axis, sizing))
        return stage

    def require(self, name: str, stage: Stage, limit: Interval, rule: str, role: Role = Role.CONDITION) -> Stage:
        """Claims something without which the node's result is undefined."""
        self.record(Site(name, role, stage, limit, True, rule, self.axis))
        return stage

    def premise(self, name: str, stage: Stage, limit: Interval, rule: str) -> None:
        self.record(Site(name, Role.CONDITION, stage, limit, True, rule, self.axis, premise=True))

    def wraps(self, name: str, stage: Stage, register: Interval, rule: str) -> Stage:
        """A wrap that is legal, but that a user may want to hear of."""
        self.record(Site(name, Role.WRAP, stage, register, False, rule, self.axis))
        return wrap(stage, register)

    def record(self, site: Site) -> None:
        assert site.name not in [other.name for other in self.sites], f"two sites are called {site.name}"
        self.sites.append(site)


_register = lru_cache(maxsize=64)(Wrap)


def hold(stage: Stage, register: Interval, after: Sequence[Site] = ()) -> Stage:
    """The stage as a register holds it: wrapped in a run, and in a proof arbitrary unless it fits."""
    guards = tuple((site.stage, site.limit) for site in after if site.limit)
    data = stage.data
    if not guards and data is not None and contains(register, (least(data), greatest(data))):
        return stage
    return Stage(_register(register), (stage,), stage.shape, guards=((stage, register), *guards))
