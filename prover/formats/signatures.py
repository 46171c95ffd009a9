"""How a model is known among other files: by its first bytes, or by its name."""

import re
from contextlib import suppress
from pathlib import Path, PurePath

from prover.errors import InputError

HEAD_BYTES = 12
MODEL_SUFFIXES = ".whg", ".tflite", ".lite", ".tfl", ".onnx", ".tosa", ".pt2", ".pte"
_PACKED = ".gz", ".xz", ".bz2", ".zst", ".lz4", ".br", ".enc"

_ROOT = rb"(?s:...)[\0-\x08]"  # a flatbuffer starts with a small offset, which no text does
_FLATBUFFER = re.compile(_ROOT + rb"(?:TFL3|TOSA|ET\d\d)")
# For ONNX, a small IR version and then the key of one of a model's other fields.
_OTHERS = re.compile(rb"WHG1|\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")

# What is deployed to devices, and has no reader here. Checkpoints from training are not deployed.
UNREAD_SUFFIXES = {
    "Akida": ".fbz",
    "Ascend": ".om",
    "Axera": ".axmodel",
    "Circle": ".circle",
    "Core ML": ".mlmodel .mil",
    "DEEPX": ".dxnn",
    "Edge Impulse": ".eim",
    "ESP-DL": ".espdl",
    "ExecuTorch bundled program": ".bpte",
    "GGUF": ".gguf .ggml",
    "Hailo": ".hef",
    "IREE": ".vmfb",
    "LiteRT-LM": ".litertlm",
    "MediaPipe": ".task",
    "MNN": ".mnn",
    "nncase": ".kmodel",
    "ORT": ".ort",
    "Paddle Lite or VeriSilicon": ".nb",
    "PyTorch Mobile": ".ptl",
    "Qualcomm": ".dlc",
    "Rockchip": ".rknn .rkllm",
    "Sophgo": ".bmodel .cvimodel",
    "TensorRT": ".engine .trt",
    "TinyMaix": ".tmdl",
    "Vitis AI": ".xmodel",
    "Vulkan graph": ".vgf",
}
_BY_SUFFIX = {suffix: format for format, suffixes in UNREAD_SUFFIXES.items() for suffix in suffixes.split()}
UNREAD_HEADS = {
    "Circle": _ROOT + rb"CIR0",
    "ESP-DL": rb"[EP]DL\d(?s:.)\0\0\0",
    "ExecuTorch bundled program": _ROOT + rb"BP\d\d",
    "GGUF": rb"GGUF[\1-\7]\0\0\0",
    "ncnn": rb"7767517[\r\n]",
    "ORT": _ROOT + rb"ORTM",
    "Rockchip": rb"RKNN\0",
}


class UnreadFormat(InputError):
    """A model that is not at fault, but of which nothing can be said."""


def unread(format: str) -> UnreadFormat:
    return UnreadFormat(f"it is in the {format} format, which is not read; prove the model that it was made from")


def starts_a_flatbuffer(head: bytes) -> bool:
    return bool(_FLATBUFFER.match(head))


def starts_a_model(head: bytes) -> bool:
    """For picking models out from among other things. `format_of` is readier to take a file that was named."""
    return starts_a_flatbuffer(head) or bool(_OTHERS.match(head))


def is_from_torch(data: bytes) -> bool:
    """Whether it is a zip file of PyTorch's, even one that is cut short or pickled."""
    members = rb"/data/(?:weights|constants|aotinductor)/|/models/\w+\.json|/data\.pkl|serialized_exported_program"
    return data.startswith(b"PK\3\4") and (bool(re.search(members, data[:1024])) or b"archive_format" in data)


def unread_format(head: bytes, name: str = "") -> str | None:
    """The name counts for more than ONNX's weak signature, which Core ML's files have too."""
    if starts_a_flatbuffer(head) or head.startswith(b"WHG1"):
        return None
    by_head = (format for format, pattern in UNREAD_HEADS.items() if re.match(pattern, head))
    return next(by_head, _BY_SUFFIX.get(PurePath(name).suffix.lower()))


def is_named_as_a_model(name: str) -> bool:
    return PurePath(name).suffix.lower() in MODEL_SUFFIXES or bool(unread_format(b"", name))


def expect_known_format(path: Path) -> None:
    """From a glance at the file, which may be far larger than one that we read."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        is_openvino = path.suffix.lower() == ".xml" and re.search(rb"<net\s[^<>]*>\s*<layers>", head + file.read(4096))
    if format := "OpenVINO" if is_openvino else unread_format(head, path.name):
        raise unread(format)
    if not starts_a_model(head) and (name := next(filter(is_named_as_a_model, _packed_in(path)), None)):
        raise UnreadFormat(f"it holds {name!r} in a packed form, which is not read; unpack it")


def _packed_in(path: Path) -> list[str]:
    import zipfile

    if path.suffix.lower() in _PACKED:
        return [path.stem]
    if path.suffix.lower() == ".zip":
        with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(path) as archive:
            return archive.namelist()
    return []
