"""Follows the strongest influence on an element back to an input."""

from prover.explanation.elements import SUMS, index_of, number, summands, value_at
from prover.explanation.story import Link
from prover.graph.run import Run
from prover_encodings.primitives.picks import Largest
from prover_encodings.stage import Stage

Place = tuple[Stage, int | None]


def path_to(run: Run, node: int, stage: Stage, element: int) -> tuple[Link, ...]:
    """From an input or a state to the last tensor before the node."""
    program, graph = run.program, run.program.graph
    variable = {*program.inputs.values(), *program.states.values()}
    for later in program.stages[: stage.index + 1]:
        if not variable.isdisjoint(later.args):
            variable.add(later)
    # A node that only renames its input shares that input's stage, and the first name is the true one.
    tensors = {held: tensor for tensor, held in reversed(program.tensors.items())}
    links: list[Link] = []
    place: Place | None = (stage, element) if stage in variable else None
    while place:
        stage, at = place
        if (tensor := tensors.get(stage)) is not None and (source := graph.producers.get(tensor)) != node:
            op, name = "state" if tensor in program.states else "input", graph.labels[tensor]
            if source is not None:
                op, name = graph.nodes[source].operator.name, graph.node_name(source)
            known = (None, None) if at is None else (index_of(stage, at), number(stage, value_at(run, stage, at)))
            links.append(Link(source, op, name, *known))
        place = _strongest(run, stage, at, variable)
    return tuple(reversed(links))


def _strongest(run: Run, stage: Stage, element: int | None, variable: set[Stage]) -> Place | None:
    args, primitive = [arg for arg in stage.args if arg in variable], stage.primitive
    if not args:
        return None
    if element is None or not primitive.posable:
        return args[0], None
    if isinstance(primitive, SUMS) and stage.args[0] in variable:
        side = 1 if value_at(run, stage, element) >= 0 else -1
        products = [product for product in summands(run, stage, element)[0] if product.source is not None]
        return (args[0], max(products, key=lambda product: side * product.value).source) if products else None
    reads = zip(stage.args, primitive.reads(stage.shapes, element) or (), strict=False)
    places = [(arg, int(source)) for arg, sources in reads if arg in variable for source in sources]
    weigh = int if isinstance(primitive, Largest) else abs
    return max(places, key=lambda place: weigh(value_at(run, *place)), default=None)
