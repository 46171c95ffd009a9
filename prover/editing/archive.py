"""The zip archive that may end a TFLite file, and that holds its labels and vocabularies."""

import io
import zipfile


def with_true_offsets(data: bytes, end_of_model: int) -> bytes:
    """The archive's directory gives each member's place from the start of the file. Python's `zipfile` allows for
    bytes that were put in front since, but a reader that goes straight to that place does not."""
    file = io.BytesIO(data)
    try:
        with zipfile.ZipFile(file) as archive:
            start = min((member.header_offset for member in archive.infolist()), default=0)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return data
    if start < end_of_model:  # it is the content of one of the model's buffers
        return data
    with zipfile.ZipFile(file, "a") as archive:
        archive.comment = archive.comment  # has the directory written again, while the members stay as they are
    return file.getvalue()
