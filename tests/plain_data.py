"""Whether a stored file is what a model may hold. A pickle can hide in any container, so only known kinds pass."""

import io
import json
import pickletools
from contextlib import suppress
from pathlib import PurePath

import safetensors.numpy


def is_plain_data(name, content):
    """Safetensors of numbers, JSON, or other text that is not a pickle."""
    with suppress(ValueError, safetensors.SafetensorError):
        if PurePath(name).suffix == ".safetensors":
            return not any(_is_pickle(array.tobytes()) for array in _bytes_in(safetensors.numpy.load(content)))
        text = content.decode()
        if PurePath(name).suffix == ".json":
            json.loads(text)
        return "".join(text.split()).isprintable() and not _is_pickle(content)
    return False


def _bytes_in(arrays):
    return [array for array in arrays.values() if array.dtype.kind in "iu" and array.itemsize == 1]


def _is_pickle(content):
    with suppress(ValueError, IndexError):
        pickletools.dis(content, io.StringIO())
        return True
    return False
