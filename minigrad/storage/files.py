"""Writing and reading one file: its arrays, its description and the checksum of both."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np

from minigrad.extras import load
from minigrad.storage.contents import Arrays, Json

FORMAT = "1.2"
# Format 1 lacks the checksum and the "contents" of the description; 1.1 the values of functions.
_READABLE = ("1", "1.1", FORMAT)


def write(path: Path, description: Json, arrays: Arrays) -> None:
    """Write a file. An old one is replaced all at once."""
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description)
    metadata = {
        "minigrad.format": FORMAT,
        "minigrad.model": text,
        "minigrad.sha256": _checksum(text, arrays),
    }
    _replace(path.resolve(), load("safetensors.numpy").save(arrays, metadata))


def _replace(path: Path, content: bytes) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Add a file's name, such as net.safetensors.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save into.")
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> tuple[Json, Arrays]:
    """Return a file's description and arrays, unless it is foreign, newer or damaged."""
    with load("safetensors").safe_open(path, "numpy") as file:  # It checks all sizes.
        metadata = file.metadata() or {}
        if "minigrad.format" not in metadata:
            raise ValueError(
                "It is a safetensors file, but not a minigrad model. To use its weights, pass "
                "safetensors.numpy.load_file(path) to a model's load_state_dict."
            )
        if (version := metadata["minigrad.format"]) not in _READABLE:
            raise ValueError(
                f"It has format {version[:20]}, and this minigrad reads up to format {FORMAT}. "
                "Upgrade to a newer minigrad."
            )
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    text = metadata["minigrad.model"]
    if version != "1" and metadata.get("minigrad.sha256") != _checksum(text, arrays):
        raise ValueError("It is damaged: its checksum does not match what it holds.")
    try:
        return json.loads(text), arrays
    except json.JSONDecodeError as error:
        raise ValueError(f"Its description is damaged ({error}).") from None


def _checksum(text: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    return digest.hexdigest()
