"""Recordings, as WAV files."""

import io
import wave
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover import limits
from prover.errors import InputError, within
from prover.formats.files import read_bytes

SUFFIX = ".wav"
_RATE = 16000  # a model does not say its own


def is_wav(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX


def read_wav(path: Path) -> NDArray[np.float64]:
    """As (channel, sample), with a full scale of 1."""
    import soundfile  # slow to import, and few runs need it

    with within(path):
        try:
            with soundfile.SoundFile(io.BytesIO(read_bytes(path))) as file:
                if file.frames * file.channels > limits.MOST_ELEMENTS:
                    raise InputError(f"it has more than {limits.MOST_ELEMENTS} samples")
                samples = file.read(always_2d=True)
        except soundfile.LibsndfileError as error:
            raise InputError(f"it cannot be read as a WAV file: {error.error_string}") from None
        if not samples.size or not np.isfinite(samples).all():
            raise InputError("it holds a NaN or an infinity" if samples.size else "it holds no sample")
    return np.asarray(samples.T)


def pcm16(samples: NDArray[np.float64]) -> NDArray[np.int16]:
    """Those of a 16-bit file come back exactly."""
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)


def pack_wav(samples: NDArray[Any]) -> bytes:
    """One channel of 16-bit samples, in their order in the array."""
    with wave.open(packed := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, _RATE, samples.size, "NONE", ""))
        file.writeframes(samples.astype(np.int16).tobytes())
    return packed.getvalue()
