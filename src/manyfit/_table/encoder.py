"""A pretrained sentence encoder in ONNX form. Only its graph and its tokenizer's table are read."""

import hashlib
import os
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np

from manyfit._checks import Message, Option, invalid
from manyfit._model.records import storable
from manyfit._threads import parallel_map
from manyfit._typing import Floats

GRAPHS, TOKENIZER = ("onnx/model.onnx", "model.onnx"), "tokenizer.json"
MOST_TOKENS = 256  # of a text, unless the tokenizer has a limit of its own
BATCH_TOKENS = 1024


@storable("encoder")
@dataclass(frozen=True)
class Encoder:
    name: str  # on the Hugging Face hub, or a folder
    digest: str  # the SHA-256 of its two files
    revision: str | None  # the hub's commit

    @classmethod
    def fetch(cls, name: object) -> Self:
        """The one place where anything is downloaded."""
        if not isinstance(name, str | os.PathLike):
            raise invalid("encoder", name, "give a name on the Hugging Face hub, or a folder")
        name = os.fspath(name)
        try:
            files = _files(name, None, may_download=True)
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(
                Message(
                    Option("encoder", name), f" is neither a folder nor a model on the Hugging "
                    f"Face hub that has {GRAPHS[0]} and {TOKENIZER}, or the hub cannot be reached "
                    f"({cause}). Give an encoder in ONNX form, such as 'Xenova/all-MiniLM-L6-v2'.",
                )
            ) from None  # fmt: skip
        return cls(name, _digest(files), None if Path(name).is_dir() else files[1].path.parent.name)

    def embed(self, texts: list[str]) -> Floats:
        """For each text, the mean of its tokens' vectors, at length 1."""
        try:
            session, tokenizer = _opened(self._checked_files())
            tokens = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
            sizes, batches = np.array([len(each) for each in tokens]), []
            for size in np.unique(sizes):  # with no padding, a text's vector is its own affair
                places = np.flatnonzero(sizes == size)
                batches += np.array_split(
                    places, min(len(places), len(places) * size // BATCH_TOKENS + 1)
                )
            found = parallel_map(
                lambda b: _pooled(session, np.array([tokens[i] for i in b])), batches
            )
        except (ImportError, _UnavailableError):
            raise
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            raise ValueError(
                f"The encoder {self.name!r} cannot be run as a sentence encoder ({error}); it must "
                "be one ONNX file that takes input_ids and gives a vector for each token or text."
            ) from None
        vectors = np.vstack(found)[np.argsort(np.concatenate(batches))].astype(float)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)

    def _checked_files(self) -> "tuple[_File, _File]":
        remedy = (
            f"put the folder with its ONNX file and {TOKENIZER} back there"
            if self.revision is None
            else f"get it with `hf download {self.name} {GRAPHS[0]} {TOKENIZER} --revision "
            f"{self.revision}`"
        )
        fault = "is not on this machine, and a prediction downloads nothing"
        for revision in {self.revision: 0, None: 0}:
            try:
                files = _files(self.name, revision, may_download=False)
            except (OSError, ValueError):
                continue
            if _digest(files) == self.digest:
                return files
            fault = "has changed since the fit"
        raise _UnavailableError(
            f"This model reads text with the encoder {self.name!r}, which {fault}; {remedy}, or "
            "fit the model anew."
        )


class _UnavailableError(ValueError):
    pass


@dataclass(frozen=True)
class _File:
    """Equal for as long as the file stays as it is, so that what was read of it can be kept."""

    path: Path
    stamp: tuple[int, int]

    @classmethod
    def at(cls, path: Path) -> Self:
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {path}")
        return cls(path.absolute(), (path.stat().st_size, path.stat().st_ctime_ns))


def _files(name: str, revision: str | None, may_download: bool) -> tuple[_File, _File]:
    """The graph and the tokenizer."""

    def file(part: str) -> _File:
        if Path(name).is_dir():
            return _File.at(Path(name, part))
        download = _extra("huggingface_hub").hf_hub_download
        path = download(name, part, revision=revision, local_files_only=not may_download)
        return _File.at(Path(path))

    tokenizer = file(TOKENIZER)
    is_flat = Path(name).is_dir() and not Path(name, GRAPHS[0]).exists()
    return file(GRAPHS[is_flat]), tokenizer


@lru_cache(8)
def _digest(files: tuple[_File, _File]) -> str:
    total = hashlib.sha256()
    for file in files:
        with file.path.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()


@lru_cache(1)
def _opened(files: tuple[_File, _File]) -> tuple[Any, Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to its makers
    runtime, tokenizers = _extra("onnxruntime"), _extra("tokenizers")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = runtime.InferenceSession(
        files[0].path.read_bytes(), options, providers=["CPUExecutionProvider"]
    )
    tokenizer = tokenizers.Tokenizer.from_file(str(files[1].path))
    tokenizer.padding = None
    tokenizer.truncation = tokenizer.truncation or tokenizers.Truncation(max_length=MOST_TOKENS)
    return session, tokenizer.compile()


def _pooled(session: Any, ids: np.ndarray) -> np.ndarray:
    given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    names = [output.name for output in session.get_outputs()]
    name = "sentence_embedding" if "sentence_embedding" in names else names[0]
    (found,) = session.run([name], {each.name: given[each.name] for each in session.get_inputs()})
    return found.mean(axis=1) if found.ndim == 3 else found


def _extra(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise ImportError(
            f"An encoder of text needs {module}; install it with pip install 'manyfit[text]'."
        ) from None
