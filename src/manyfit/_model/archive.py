"""The model file: a zip of `model.json` and `arrays/N.npy`."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from manyfit._model.atomic import atomic_write
from manyfit._model.records import Decoder, Encoder, Json, UnknownNameError
from manyfit._typing import Array

FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 16 * 2**30
MAX_JSON_BYTES = 2**30
MAX_EXPANSION = 100  # past SMALL_BYTES, where files are written uncompressed; one may be re-zipped
SMALL_BYTES = 2**25  # up to this size a file is compressed; a larger one would take seconds

Built = TypeVar("Built")

_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError,
    RuntimeError, OSError, OverflowError,
)  # fmt: skip


class ModelFileError(ValueError):
    """A model file that cannot be read."""


def write_model(
    model: object, path: str | os.PathLike[str], simplify: Callable[[object], object]
) -> None:
    encoder = Encoder(simplify)
    arrays = encoder.arrays
    document = {
        "format": "manyfit",
        "format_version": FORMAT_VERSION,
        "model": encoder.encode(model),
    }
    text = json.dumps(document, allow_nan=False)
    size = len(text) + sum(array.nbytes for array in arrays)
    if len(text) > MAX_JSON_BYTES or size > MAX_UNPACKED_BYTES:
        raise ValueError(f"This model is over the {MAX_UNPACKED_BYTES >> 30} GiB limit of a file.")

    def entry(name: str) -> zipfile.ZipInfo:
        """It has a fixed date, so the same model always gives the same bytes."""
        info = zipfile.ZipInfo(name)
        info.compress_type = zipfile.ZIP_DEFLATED if size <= SMALL_BYTES else zipfile.ZIP_STORED
        return info

    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(entry("model.json"), text)
        for index, array in enumerate(arrays):
            with archive.open(entry(f"arrays/{index}.npy"), "w", force_zip64=True) as out:
                np.lib.format.write_array(out, array, allow_pickle=False)


def read_model(path: str | os.PathLike[str], build: Callable[[Json, Decoder], Built]) -> Built:
    """What `build` makes of the file's model. Any fault becomes a `ModelFileError`."""
    name = repr(os.fspath(path))
    newer = f"{name} was saved by a newer manyfit"
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_size(archive, os.fstat(file.fileno()).st_size, name)
                document = json.loads(archive.read("model.json"))
                if document["format"] != "manyfit" or document["format_version"] < 1:
                    raise ValueError("unknown format")
                if document["format_version"] > FORMAT_VERSION:
                    raise ModelFileError(
                        f"{newer} (format version {document['format_version']}, and this one reads "
                        f"up to {FORMAT_VERSION}); upgrade manyfit to open it."
                    )
                return build(document["model"], Decoder(partial(_read_array, archive)))
        except ModelFileError:
            raise
        except UnknownNameError as error:
            raise ModelFileError(
                f"{newer} (it uses {error}); upgrade manyfit to open it."
            ) from None
        except _DAMAGE as error:
            raise ModelFileError(
                f"{name} is damaged or is not a manyfit model file ({error}); "
                "restore it from a copy, or fit and save the model again."
            ) from error


def _check_size(archive: zipfile.ZipFile, packed: int, name: str) -> None:
    unpacked = sum(entry.file_size for entry in archive.infolist())
    limit = min(MAX_UNPACKED_BYTES, max(2**28, MAX_EXPANSION * packed))
    if unpacked > limit or archive.getinfo("model.json").file_size > MAX_JSON_BYTES:
        raise ModelFileError(
            f"{name} would unpack to {unpacked:,} bytes, over the limit for a model file of its "
            "size; use the file as manyfit saved it."
        )


def _read_array(archive: zipfile.ZipFile, index: int) -> Array:
    entry = archive.getinfo(f"arrays/{index}.npy")
    with archive.open(entry) as member:
        # NumPy allocates what the header claims before it reads, so check the claim first.
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(shape) * dtype.itemsize != entry.file_size - member.tell():
            raise ValueError(f"array {index} has the wrong size")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
