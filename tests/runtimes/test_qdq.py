"""The search for QDQ groups, on a graph of no format in particular."""

from dataclasses import dataclass

from prover.runtimes.qdq import Ending, Groups, Vocabulary

WORDS = Vocabulary({"quantise"}, {"dequantise"}, moves={"view"}, clamps={"relu"})


@dataclass(frozen=True)
class Node:
    op: str
    inputs: tuple
    outputs: tuple

    @property
    def reads(self):
        return self.inputs


def chain(*ops):
    return [Node(op, (str(place),), (str(place + 1),)) for place, op in enumerate(ops)]


def test_a_group_reaches_across_moves_and_takes_in_clamps():
    _, dequantiser, _, layer, relu, view, quantiser = nodes = chain(
        "quantise", "dequantise", "view", "linear", "relu", "view", "quantise"
    )
    groups = Groups(nodes, ["7"], WORDS)
    assert groups.dequantiser(layer.inputs[0]) == dequantiser and groups.dequantiser(relu.inputs[0]) is None
    assert groups.ending(layer) == Ending((relu,), (view,), quantiser, is_exposed=False)
    assert groups.link("1") == (nodes[0], dequantiser) and groups.link("7") is None


def test_floats_that_are_needed_elsewhere_end_a_group():
    layer, *_ = nodes = chain("linear", "relu", "view", "quantise")
    assert Groups(nodes, ["1", "4"], WORDS).ending(layer).is_exposed
    assert Groups(nodes, ["3", "4"], WORDS).ending(layer) is None
    assert Groups([*nodes, Node("abs", ("2",), ("5",))], ["4", "5"], WORDS).ending(layer) is None
    assert Groups(nodes := chain("linear", "view", "relu", "quantise"), ["4"], WORDS).ending(nodes[0]) is None
