"""Asks onnxruntime whether it loads one node of an operator, for the type of its data and an operator set."""

import onnx
import onnxruntime
from onnx import AttributeProto, TensorProto, helper
from onnx.defs import OpSchema

from prover.formats.onnx.protos import TYPE_NAMES

CODES = {name: code for code, name in TYPE_NAMES.items()}
_REFUSALS = "Could not find", "Type Error", "No Op registered", "is deprecated"
_ATTRIBUTES = {
    AttributeProto.INT: 1,
    AttributeProto.INTS: [1],
    AttributeProto.FLOAT: 1.0,
    AttributeProto.FLOATS: [1.0],
    AttributeProto.STRING: "LEFT",
}


def _usual(allowed):
    names = [name.removeprefix("tensor(")[:-1].upper() for name in allowed]
    return getattr(TensorProto, next(name for name in ("FLOAT", "INT64", "UINT8", "INT32", "BOOL") if name in names))


def one_node(op, place, dtype, opset):
    """The operands that share the type of that at `place` have `dtype`."""
    schema = onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else onnx.defs.get_schema(op)
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    formals = [x for x in schema.inputs if x.option != OpSchema.FormalParameterOption.Optional or op == "Clip"]
    formals += [x for x in formals if x.option == OpSchema.FormalParameterOption.Variadic]
    chosen = schema.inputs[place].type_str
    codes = [
        CODES[dtype]
        if x.type_str == chosen or op == "BatchNormalization"
        else _usual(allowed.get(x.type_str, [x.type_str]))
        for x in formals
    ]
    inputs = [helper.make_tensor_value_info(f"x{n}", code, None) for n, code in enumerate(codes)]
    outputs = [onnx.ValueInfoProto(name=f"y{n}") for n in range(max(schema.min_output, 1))]
    attributes = {name: _ATTRIBUTES[int(a.type)] for name, a in schema.attributes.items() if a.required}
    attributes |= {"Einsum": {"equation": "i,i->i"}, "Split": {"num_outputs": 1} if opset >= 18 else {}}.get(op, {})
    node = helper.make_node(op, [x.name for x in inputs], [y.name for y in outputs], **attributes)
    graph = helper.make_graph([node], "net", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def refusal(model):
    """The runtime's message if it does not load the model, and otherwise ""."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception as error:
        return str(error)
    return ""


def lacks_kernel(op, place, dtype, opset):
    message = refusal(one_node(op, place, dtype, opset))
    return any(words in message for words in _REFUSALS)
