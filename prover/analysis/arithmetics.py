"""Runs a program in two more arithmetics: one that never overflows, and a target's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from prover.claims.claim import Claim
from prover.graph.inputs import Inputs
from prover.graph.program import Program
from prover.graph.run import Run
from prover_encodings.algebra import Interval, Ints, clamp, signed, signed_bits
from prover_encodings.exact import EXACT, summed
from prover_encodings.primitives.elementwise import Add, Multiply, Subtract, Wrap
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.subsums import AnyOrder, Groups, Prefixes, Subsums, Terms
from prover_encodings.shapes import fixed
from prover_encodings.sites import Mac, Role, Site
from prover_encodings.stage import Stage

Change = Callable[[Run, Ints], Ints]
_PIECE = 1 << 22


def is_register(limit: Interval) -> bool:
    bits = (limit[1] - limit[0]).bit_length()
    return bits > 0 and limit in (signed(bits), (0, (1 << bits) - 1))


@dataclass(frozen=True)
class Register:
    limit: Interval
    saturates: bool

    @staticmethod
    def of(claim: Claim) -> "Register":
        """A range that is no register's, as in a certificate, gets the narrowest that holds it."""
        assert claim.limit
        own = claim.saturates or is_register(claim.limit)
        return Register(claim.limit if own else signed(signed_bits(*claim.limit)), claim.saturates)

    def hold(self, values: Ints) -> Ints:
        return clamp(EXACT, values, *self.limit) if self.saturates else EXACT.wrap(values, self.limit)

    def __str__(self) -> str:
        lo, hi = self.limit
        size = f"{(hi - lo).bit_length()} bits" if is_register(self.limit) else f"{lo}..{hi}"
        return f"{'clamping' if self.saturates else 'wrapping'} at {size}"


def _lifting(program: Program, lifted: Callable[[Stage], bool]) -> dict[Stage, Change]:
    """Takes the format's registers off some stages. A wrap that the format defines has no guards, and stays."""
    registers = (stage for stage in program.stages if stage.guards and lifted(stage.args[0]))
    return {stage: partial(_value_of, stage.args[0]) for stage in registers}


def _value_of(stage: Stage, run: Run, values: Ints) -> Ints:
    return run.value(stage)


def _held(register: Register, before: Change, run: Run, values: Ints) -> Ints:
    return register.hold(before(run, values))


def _unchanged(run: Run, values: Ints) -> Ints:
    return values


def exact_run(program: Program, inputs: Inputs) -> Run:
    as_it_was = {site.kept: partial(_value_of, site.stage) for _, site in program.sites() if site.kept}
    wraps = {wrap: partial(_value_of, wrap.args[0]) for _, site in program.sites() for wrap in _gathered(program, site)}
    return Run.single(program, inputs, _lifting(program, lambda _: True) | as_it_was | wraps)


def _gathered(program: Program, site: Site) -> list[Stage]:
    """The wraps of a node that one claim covers together, by being about all their values side by side."""
    if not (site.limit and site.role is Role.VALUE and isinstance(site.stage.primitive, Move)):
        return []
    parts, owner = set(program.ancestors([site.stage], lambda s: not isinstance(s.primitive, Move))), program.owner
    wraps = (s for s in program.stages if isinstance(s.primitive, Wrap) and s.primitive.register == site.limit)
    return [s for s in wraps if not s.guards and s.args[0] in parts and owner[s.index] == owner[site.stage.index]]


def is_held(program: Program, claim: Claim) -> bool:
    """Whether it is known what a target makes of a value that breaks the claim."""
    site = program.nodes[claim.node].site(claim.site)
    is_own = claim.limit == site.limit and not claim.saturates
    return bool(finished_sum(program, claim) or own_stage(program, claim) or (is_own and _gathered(program, site)))


def kept_by_format(program: Program, claim: Claim) -> Stage | None:
    """What stands in for the claimed stage, if the claim is the format's own and the format does not wrap there."""
    site = program.nodes[claim.node].site(claim.site)
    return site.kept if claim.limit == site.limit and not claim.saturates else None


def _is_run(program: Program, claim: Claim) -> bool:
    return program.nodes[claim.node].site(claim.site).is_run


def finished_sum(program: Program, claim: Claim) -> tuple[Mac, Stage] | None:
    """The sum that a claim is about a part of."""
    node = program.nodes[claim.node]
    site = node.site(claim.site)
    inside = not site.stage.primitive.stored or (site.role is Role.BIAS and site.stage.data is not None)
    macs = (mac for mac in node.recorder.sums if inside and claim.site.startswith(f"{mac.prefix}."))
    return next(((mac, node.site(f"{mac.prefix}.acc").stage) for mac in macs), None)


def own_stage(program: Program, claim: Claim) -> Stage | None:
    """The stage on the way to the node's results that a claim is about. A probe may be a copy of it."""
    claimed = program.nodes[claim.node].site(claim.site).stage
    results = [program.tensors[tensor] for tensor in program.graph.nodes[claim.node].outputs]
    stages = program.ancestors(results, lambda stage: program.owner[stage.index] != claim.node)
    return claimed if claimed in stages else next((s for s in stages if s.args and _alike(s, claimed)), None)


def _alike(a: Stage, b: Stage) -> bool:
    if a.data is not None and b.data is not None:
        return np.array_equal(a.data, b.data)
    same_rule = type(a.primitive) is type(b.primitive) and isinstance(a.primitive, Add | Subtract | Multiply)
    return a is b or (same_rule and all(map(_alike, a.args, b.args)))


def target_run(program: Program, inputs: Inputs, claims: Iterable[Claim]) -> Run:
    """Each claimed stage is held in its claim's register, and the others in the format's."""
    registers: dict[Stage, Register] = {}
    sums: dict[Stage, tuple[Mac, list[Stage]]] = {}
    claims = [claim for claim in claims if not (kept_by_format(program, claim) or _is_run(program, claim))]
    for claim in sorted(claims, key=lambda c: (c.limit[0] - c.limit[1] if c.limit else 0, c.saturates)):
        stage = own_stage(program, claim) or program.nodes[claim.node].site(claim.site).stage
        registers[stage] = Register.of(claim)  # the narrowest comes last
        if found := finished_sum(program, claim):
            sums.setdefault(found[1], (found[0], []))[1].append(stage)
    held = {t: registers[s].hold(inputs[t]) if s in registers else inputs[t] for t, s in program.inputs.items()}
    # One with a loss stays, since that is the target's own.
    changes = {stage: lifted for stage, lifted in _lifting(program, registers.__contains__).items() if not stage.loss}
    for stage, register in registers.items():
        changes[stage] = partial(_held, register, changes.get(stage, _unchanged))
    for acc, (mac, stages) in sums.items():
        parts = {stage: registers[stage] for stage in stages}
        changes[acc] = partial(_summed_again, mac, parts, changes.get(acc, _unchanged))
    return Run.single(program, held, changes)


def _summed_again(mac: Mac, parts: dict[Stage, Register], hold: Change, run: Run, acc: Ints) -> Ints:
    """Adds to a finished sum what the registers inside it lose."""
    acc = np.moveaxis(acc, mac.taps.axis, -1)
    term = next((register for stage, register in parts.items() if isinstance(stage.primitive, Terms)), None)
    running = [s for s in parts if isinstance(s.primitive, Subsums) and not isinstance(s.primitive.family, Groups)]
    for stage, register in parts.items():
        if stage.data is not None:
            acc = EXACT.add(acc, EXACT.subtract(register.hold(stage.data), stage.data))
        elif stage not in running[:-1]:  # a device has one accumulator
            lost = [_lost(run, stage, products, register, term) for products in _products(run, stage)]
            acc = EXACT.add(acc, np.concatenate(lost).reshape(acc.shape))
    return hold(run, np.moveaxis(acc, -1, mac.taps.axis))


def _products(run: Run, stage: Stage) -> Iterator[Ints]:
    """As (position, output channel, tap), for some positions at a time."""
    primitive, outputs = stage.primitive, fixed(stage.args[1].shape)[0]
    assert isinstance(primitive, Subsums | Terms)
    taps, fill = primitive.taps, primitive.fill if isinstance(primitive, Subsums) else 0
    x, weights = EXACT.add(run.value(stage.args[0]), EXACT.constant(0)), run.value(stage.args[1])
    patches = taps.patches(x, fill)
    patches = patches.reshape(-1, taps.groups, 1, patches.shape[-1])
    factors, step = weights.reshape(taps.groups, -1, patches.shape[-1]), max(_PIECE // weights.size, 1)
    for first in range(0, len(patches), step):
        yield EXACT.multiply(patches[first : first + step], factors).reshape(-1, outputs, patches.shape[-1])


def _lost(run: Run, stage: Stage, products: Ints, register: Register, term: Register | None) -> Ints:
    """What holding the stage in a register adds to the sum, as (position, output channel)."""
    members, primitive = products, stage.primitive
    if isinstance(primitive, Subsums):
        products, start = term.hold(products) if term else products, run.value(stage.args[2])
        members = primitive.family.fold(products, start)
        if isinstance(primitive.family, AnyOrder):
            # The worst order takes first the terms of the sign that overflows.
            down, up = members[..., 0], members[..., 1]
            rises = np.asarray(up > EXACT.constant(register.limit[1]), bool)
            first, second = EXACT.select(rises, up, down), EXACT.select(rises, down, up)
            return EXACT.subtract(register.hold(EXACT.add(register.hold(first), second)), EXACT.add(down, up))
        if isinstance(primitive.family, Prefixes):
            total = members[..., -1]
            if register.saturates:
                total = register.hold(members[..., 0])
                for tap in range(members.shape[-1] - 1):
                    total = register.hold(EXACT.add(total, products[..., tap]))
            return EXACT.subtract(register.hold(total), members[..., -1])
    return summed(EXACT.subtract(register.hold(members), members), -1)
