"""Changes the constants of a model's layers in its own file, and leaves all else in it as it was."""

from importlib import import_module
from pathlib import Path

from prover.editing.layer import Editor, NotEditable
from prover.formats.models import format_of

_FORMATS = "onnx", "pt2", "tflite", "whg"


def container_of(data: bytes) -> str:
    """The kind of file, as its suffix names it."""
    return "onnx" if (name := format_of(data)) == "qonnx" else name


def editor_of(data: bytes, folder: Path | None) -> Editor:
    """Each format is a module with a class `FileEditor`. External data is read from `folder`."""
    if (name := container_of(data)) not in _FORMATS:
        reason = f"only TFLite, ONNX, PT2 and WHG files can be changed, and this one is {name.upper()}"
        raise NotEditable(reason, "mend the model that it was made from, and convert that again")
    editor: Editor = import_module(f"{__name__}.{name}").FileEditor(data, folder)
    return editor
