"""A file may have several entries. In the rewritten one, the main subgraph runs them all, side by side."""

from dataclasses import replace

from prover.formats.tflite import File


def with_signatures(file: File) -> File:
    """It comes after the other rewritings, so an operator with a state is not modelled in another entry."""
    for number in file.other_entries:
        file = _beside(file, file.subgraph(number))
    return file


def _beside(file: File, other: File) -> File:
    def moved(indices: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(index + len(file.tensors) if index >= 0 else index for index in indices)

    operators = (
        replace(op, inputs=moved(op.inputs), outputs=moved(op.outputs), intermediates=moved(op.intermediates))
        for op in other.operators
    )
    return replace(
        file,
        tensors=file.tensors + other.tensors,
        operators=(*file.operators, *operators),
        inputs=file.inputs + moved(other.inputs),
        outputs=file.outputs + moved(other.outputs),
    )
