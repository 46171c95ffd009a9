"""The contents of a file, checked for form, whichever version and form it has.

Operators, tensors and attributes may hold no unknown field, since a misspelt one would silently
become a default.
"""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import msgspec

from prover.errors import InputError
from prover.formats.tosa.schema import STABLE, Numbering, Version, numbering_of
from prover_encodings.shapes import Shape

PRINT_AS_JSON = "print it as JSON with `flatc --json --raw-binary tosa.fbs -- FILE`, using the tosa.fbs of its version"

Int32 = Annotated[int, msgspec.Meta(ge=-(1 << 31), lt=1 << 31)]
Bytes = bytes | list[Annotated[int, msgspec.Meta(ge=0, le=255)]]
Enum = str | int
T = TypeVar("T")


class Attributes(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Every attribute that an integer operator has in any version. Those that are None by default
    became inputs on the way to 1.0."""

    axis: Int32 = 0
    perms: tuple[Int32, ...] = ()
    kernel: tuple[Int32, ...] = ()
    stride: tuple[Int32, ...] = ()
    dilation: tuple[Int32, ...] = ()
    pad: tuple[Int32, ...] = ()
    out_pad: tuple[Int32, ...] = ()
    output_shape: tuple[Int32, ...] = ()
    acc_type: Enum = 0
    accum_dtype: Enum = 0
    mode: Enum = 0
    rounding_mode: Enum = 0
    round: bool = False
    scale32: bool = False
    double_round: bool | None = None
    per_channel: bool = False
    input_unsigned: bool = False
    output_unsigned: bool = False
    min_int: Int32 = 0
    max_int: Int32 = 0
    min_val: Bytes | None = None
    max_val: Bytes | None = None

    input_zp: Int32 | None = None
    input1_zp: Int32 | None = None
    weight_zp: Int32 | None = None
    output_zp: Int32 | None = None
    a_zp: Int32 | None = None
    b_zp: Int32 | None = None
    multiplier: tuple[Int32, ...] | None = None
    shift: Int32 | tuple[Int32, ...] | None = None
    table: tuple[Int32, ...] | None = None
    padding: tuple[Int32, ...] | None = None
    pad_const: Bytes | None = None
    pad_const_int: Int32 | None = None
    new_shape: tuple[Int32, ...] | None = None
    start: tuple[Int32, ...] | None = None
    size: tuple[Int32, ...] | None = None
    multiples: tuple[Int32, ...] | None = None
    scale: tuple[Int32, ...] | None = None
    offset: tuple[Int32, ...] | None = None
    border: tuple[Int32, ...] | None = None

    # These only matter to floats.
    local_bound: Any = None
    nan_mode: Any = None
    min_fp: Any = None
    max_fp: Any = None
    pad_const_fp: Any = None
    type: Any = None


class OperatorEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    op: Enum = 0
    attribute_type: Enum = 0
    attribute: dict[str, Any] = {}
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    location: Any = None

    @property
    def blocks(self) -> dict[str, str]:
        """The names of the blocks that it runs, by their roles."""
        fields = ((role, f"{role}_{end}") for end in ("branch", "graph") for role in ("then", "else", "cond", "body"))
        return {role: str(self.attribute[field]) for role, field in fields if field in self.attribute}


class TensorEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    shape: tuple[Int32, ...] = ()
    type: Enum = 0
    data: Bytes = b""
    variable: bool = False
    is_unranked: bool = False

    variable_name: Any = None
    offset: Any = None
    size: Any = None
    scale_type: Any = None
    scale_data: Any = None
    scale_offset: Any = None
    scale_size: Any = None
    block_shape: Any = None

    @property
    def dims(self) -> Shape | None:
        return None if self.is_unranked else tuple(None if n == -1 else n for n in self.shape)


class ShapeEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    rank: Int32 = 0
    data: Bytes = b""


class Block(msgspec.Struct, frozen=True):
    name: str = ""
    operators: tuple[OperatorEntry, ...] = ()
    tensors: tuple[TensorEntry, ...] = ()
    shapes: tuple[ShapeEntry, ...] = ()
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    def entries(self) -> dict[str, TensorEntry]:
        """A shape is read as a vector of type SHAPE, which is how 0.90 has it."""
        entries: dict[str, TensorEntry] = {}
        for entry in (*self.tensors, *(TensorEntry(s.name, (s.rank,), "SHAPE", s.data) for s in self.shapes)):
            if entries.setdefault(entry.name, entry) != entry:
                raise InputError(f"two different tensors are called {entry.name!r}")
        return entries


class _Region(msgspec.Struct, frozen=True):
    name: str = ""
    blocks: tuple[Block, ...] = ()


class _Stamp(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename=lambda name: f"_{name}"):
    major: int = 0
    minor: int | None = None
    patch: int = 0
    draft: bool = True


class _File(msgspec.Struct, frozen=True):
    version: _Stamp = _Stamp()
    blocks: tuple[Block, ...] = ()
    regions: tuple[_Region, ...] = ()


def converted(tree: Any, form: type[T]) -> T:
    """Like flatc, it takes a number in quotes, and 0 or 1 for a bool."""
    try:
        return msgspec.convert(tree, form, strict=False, builtin_types=(bytes,))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"it does not follow the TOSA schema: {' '.join(str(error).split())}") from None


def enum_name(value: Enum, names: list[str]) -> str:
    """A code that is newer than the list keeps its number."""
    if isinstance(value, str) and not value.isdecimal():
        return value
    code = str(value)
    return names[int(code)] if code in map(str, range(len(names))) else f"#{code}"


@dataclass(frozen=True)
class Document:
    """`main` is the block that runs, and `others` are by their own names and their regions'.
    `numbering` is None if the file's enums can only be read by name."""

    version: Version
    numbering: Numbering | None
    main: Block
    others: dict[str, Block]

    @staticmethod
    def of(tree: Any) -> "Document":
        file = converted(tree, _File)
        major, minor = file.version.major, file.version.minor
        # 0.50 and 0.60 leave their numbers out, and only 0.60 has regions.
        version = major, minor if minor is not None else 0 if major else 60 if file.regions else 50
        if not (0, 50) <= version < (2, 0):
            raise InputError("TOSA {}.{} is not supported; versions 0.50 to 1.x are".format(*version))
        regions = sorted(file.regions, key=lambda region: region.name != "main")
        blocks = [*file.blocks, *(block for region in regions for block in region.blocks)]
        if not blocks:
            raise InputError("the graph has no block")
        main = next((block for block in blocks if block.name == "main"), blocks[0])
        numbering = numbering_of(version)
        if numbering is STABLE and _is_candidate(main, file.version.draft):
            numbering = None
        named = {region.name: region.blocks[0] for region in regions if region.blocks} | {b.name: b for b in blocks}
        return Document(version, numbering, main, {name: b for name, b in named.items() if b is not main})

    @property
    def is_stable(self) -> bool:
        """Whether it has the form of the 1.0 release, in which every parameter is an input."""
        return self.numbering is STABLE

    def called(self) -> list[Block]:
        """The main block, and those that it may run."""
        blocks = [self.main]
        for block in blocks:
            for name in (name for entry in block.operators for name in entry.blocks.values() if name in self.others):
                if all(self.others[name] is not known for known in blocks):
                    blocks.append(self.others[name])
        return blocks

    def type_name(self, value: Enum) -> str:
        return self._name(value, self.numbering.types if self.numbering else None)

    def operator_name(self, value: Enum) -> str:
        return self._name(value, self.numbering.operators if self.numbering else None)

    def _name(self, value: Enum, names: list[str] | None) -> str:
        name = enum_name(value, names or ["UNKNOWN"])
        if names is None and name.startswith("#"):
            raise InputError(f"it has the codes of a draft or release candidate of TOSA 1.0; {PRINT_AS_JSON}")
        return name


def _is_candidate(block: Block, draft: bool) -> bool:
    """Release candidates call themselves 1.0 too, but have other codes. They are told by their
    attribute tables, which operators share; from the release on, each has its own."""
    tables = [
        (enum_name(entry.op, STABLE.operators), enum_name(entry.attribute_type, STABLE.operators))
        for entry in block.operators
    ]
    own = [
        op.replace("_", "") == table.replace("_", "").upper().removesuffix("ATTRIBUTE")
        or (op == "IDENTITY" and table.upper().startswith("VARIABLE"))  # as which a variable is read and written
        for op, table in tables
        if table not in ("NONE", "UNKNOWN")
    ]
    return not all(own) or (draft and bool(tables) and not own)
