"""Kernel tables in CANN's layout, written from scratch."""

import json


def slot(dtype, layout="ND", **more):
    return {"name": "t", "index": 0, "dtype": dtype, "format": layout, "paramType": "required", "shape": [-2]} | more


def entry(name, inputs, outputs, **more):
    return {"bin_filename": name, "inputs": inputs, "outputs": outputs} | more


def binary(dtype, **more):
    """A kernel with two operands and a result of one type, named after it."""
    return entry(f"k_{dtype}", [slot(dtype, **more)] * 2, [slot(dtype, **more)])


def mover(dtype, layout="FRACTAL_NZ", source="ND", attrs=(), **more):
    more = {"dtype_match_mode": "DtypeByte"} | more
    return entry(f"k_{dtype}", [slot(dtype, source, **more)], [slot(dtype, layout, **more)], attrs=list(attrs))


def write_table(folder, op_type, entries, name=None, **more):
    """An entry may be just a type's name."""
    folder.mkdir(parents=True, exist_ok=True)
    op_list = [binary(e) if isinstance(e, str) else e for e in entries]
    path = folder / (name or f"{op_type.lower()}_binary.json")
    path.write_text(json.dumps({"op_type": op_type, "op_list": op_list} | more, indent=1))
    return folder
