"""States a program and its claims as the plain data that the checker reads."""

from prover.graph.program import Program
from prover.verdicts.plain import Interner, integer_array, plain
from prover_checker import evidence
from prover_encodings.algebra import Interval, Ints
from prover_encodings.shapes import is_fixed
from prover_encodings.sites import Role
from prover_encodings.stage import Stage


def _stage(program: Program, stage: Stage, interner: Interner) -> evidence.Stage:
    op, params = interner.primitive(stage.primitive)
    args = [arg.index for arg in stage.args]
    if stage in program.nexts:
        args.append(program.nexts[stage].index)
    guards = tuple((guard.index, interner.shared_tuple(limit)) for guard, limit in stage.guards) if stage.guards else ()
    loop = program.loops.around[stage].finals[0].index if stage in program.loops.around else None
    node = program.owner[stage.index]
    return evidence.Stage(op, tuple(args), interner.shared_tuple(stage.shape), params, guards, node, loop)


class Export:
    def __init__(self, program: Program, interner: Interner | None = None) -> None:
        self._program, self._interner = program, interner or Interner()
        self.stages = tuple(_stage(program, stage, self._interner) for stage in program.stages)
        self.requirements: list[evidence.Limited] = []
        self._requirements_before: dict[tuple[int, str], int] = {}
        for node, site in program.sites():
            # What went wrong earlier in a run cannot excuse a constant.
            self._requirements_before[node, site.name] = len(self.requirements) if site.stage.data is None else 0
            if site.fatal and site.limit and site.role is not Role.WRAP:
                self.requirements.append((site.stage.index, plain(site.limit)))

    def claim(self, node: int, name: str, limit: Interval) -> evidence.Claim:
        site, after = self._program.nodes[node].site(name), self._requirements_before[node, name]
        return evidence.Claim(node, name, site.stage.index, self._interner.shared_tuple(limit), site.axis, after)

    def run(self, sized: Program, inputs: dict[int, Ints]) -> evidence.Counterexample:
        """`sized` is the program at the size of the inputs, which are by tensor."""
        values = {sized.inputs[tensor].index: integer_array(array) for tensor, array in inputs.items()}
        return evidence.Counterexample(values, shapes_at(self._program.stages, sized))


def shapes_at(stages: list[Stage], sized: Program) -> dict[int, evidence.Shape]:
    """The shapes that one size gives to those of some stages that have free lengths."""
    shapes = {stage.index: sized.stages[stage.index].shape for stage in stages if not is_fixed(stage.shape)}
    return {index: plain(shape) for index, shape in shapes.items() if all(shape)}  # a foreign result stays free
