"""What the formats call their operators, as a node's `source_op` has it."""

from functools import cache


@cache
def operator_names() -> frozenset[str]:
    import onnx.defs  # these are slow to import, and few runs ask
    import tflite

    from prover.formats.onnx.catalogue import KNOWN
    from prover.formats.tosa.schema import EARLY, STABLE

    names = [schema.name for schema in onnx.defs.get_all_schemas()]
    names += [name for name in vars(tflite.BuiltinOperator) if name.isupper()]
    return frozenset([*names, *KNOWN, *EARLY.operators, *STABLE.operators])
