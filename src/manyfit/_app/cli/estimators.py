"""From flags to an unfitted estimator."""

import ast
import difflib
import re
from collections.abc import Mapping

import polars as pl
from sklearn.base import BaseEstimator

import manyfit
from manyfit._app.cli.console import note, shows_progress
from manyfit._app.cli.options import Method, is_for_classes
from manyfit._app.files.columns import as_integers, read_column, read_ids
from manyfit._app.files.reading import read_sheet
from manyfit._app.files.sheet import ReadOptions, name_key
from manyfit._checks import preview
from manyfit._estimators.base import SavedEstimator

Task = str | list[str] | None

_CLASSES = {  # for regression, and for classification
    "linear": ("MultiTaskRegressor", "MultiTaskClassifier"),
    "network": ("SharedNetworkRegressor", "SharedNetworkClassifier"),
    "subcategories": (None, "LatentSubcategoryClassifier"),
    "matrix": ("MatrixCompletion", None),
    "tensor": ("TensorCompletion", None),
}
_WORDS = {"none": None, "true": True, "false": False, "inf": float("inf")}


def needs_classes(model: str, method: Method) -> bool | None:
    """Whether the model or the loss is for classes only, for numbers only, or for either."""
    regressor, classifier = _CLASSES[model]
    if not (regressor and classifier):
        return regressor is None
    return is_for_classes(method.loss)


def build(
    model: str, method: Method, classify: bool, task: Task = None, exposure: str | None = None
) -> SavedEstimator:
    name = _CLASSES[model][classify]
    if name is None:
        raise ValueError(f"--model {model} cannot {'classify' if classify else 'regress'}.")
    estimator = getattr(manyfit, name)()
    known = estimator.get_params(deep=False)
    usual = {"task": task, "missing": "impute", "verbose": shows_progress()}
    estimator.set_params(**{key: value for key, value in usual.items() if key in known})
    flags = {
        "--sharing": ("sharing", named_sharing(method, task)),
        "--kernel": ("kernel", method.kernel and manyfit.Kernel(method.kernel)),
        "--exposure": ("exposure", exposure),
        "--loss": ("loss", method.loss or (exposure and "poisson")),
        "--typos": ("typos", method.typos),
        "--weights": ("weights", method.weights),
        "--seed": ("random_state", method.seed),
        "--jobs": ("n_jobs", method.jobs),
    }
    apply_flags(estimator, flags)
    for key, value in settings(method).items():
        _set(estimator, key, value)
    return estimator


def apply_flags(estimator: BaseEstimator, flags: Mapping[str, tuple[str, object]]) -> None:
    """Each flag has a parameter's name, and its value or None."""
    for flag, (key, value) in flags.items():
        if value is not None:
            if key not in estimator.get_params(deep=False):
                raise ValueError(
                    f"{flag} does not apply to {type(estimator).__name__}; leave it out."
                )
            estimator.set_params(**{key: value})


def settings(method: Method) -> dict[str, object]:
    """The values of --alpha and --set."""
    found: dict[str, object] = {} if method.alpha is None else {"alpha": method.alpha}
    for setting in method.settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise ValueError(f"--set {setting!r} has no value; write NAME=VALUE, such as tol=1e-6.")
        name = name.strip().replace("-", "_").replace("__", ".")
        value = _ids(text) if name.endswith("order") else _value(text.strip())
        if found.setdefault(name, value) != value:
            raise ValueError(f"The setting {name!r} is given twice, with unlike values; keep one.")
    return found


def _ids(text: str) -> tuple[object, ...]:
    """Tasks with commas between, read as a file's are."""
    return tuple(as_integers(pl.Series([word.strip() for word in text.split(",")])))


def _value(text: str) -> object:
    """A number, several with commas between, true, false, none, or else a word."""
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _set(estimator: BaseEstimator, name: str, value: object) -> None:
    """A bare name is the estimator's own or, failing that, its sharing's or else its kernel's."""
    params = estimator.get_params(deep=False)
    kinds = (
        params["sharing"] if isinstance(params.get("sharing"), list) else [params.get("sharing")]
    )
    kinds = [part for kind in kinds for part in getattr(kind, "parts", [kind])]
    owners: dict[str, list[BaseEstimator]] = {}
    for prefix, parts in (
        ("", [estimator]),
        ("sharing.", kinds),
        ("kernel.", [params.get("kernel")]),
        *((f"{part_name(kind)}.", [kind]) for kind in kinds if len(kinds) > 1),
    ):
        for part in (part for part in parts if hasattr(part, "get_params")):
            for key in part.get_params(deep=False).keys() - {"task", "sharing", "kernel", "edges"}:
                owners.setdefault(prefix + key, []).append(part)
    full = next((key for key in (name, f"sharing.{name}", f"kernel.{name}") if key in owners), None)
    if full is None:
        raise ValueError(_no_such_setting(name, estimator, sorted(owners)))
    key = full.rpartition(".")[2]
    for part in owners[full]:
        part.set_params(**{key: (value,) if key == "hidden" and isinstance(value, int) else value})


def part_name(kind: object) -> str:
    """What a setting of one kind among several starts with, as in trace_norm.alpha."""
    return re.sub("(?<=.)([A-Z])", r"_\1", type(kind).__name__).lower()


def _no_such_setting(name: str, estimator: BaseEstimator, known: list[str]) -> str:
    close = difflib.get_close_matches(name, [key.rpartition(".")[2] for key in known], 1, 0.8)
    if close:
        hint = f"did you mean {close[0]!r}?"
    elif getattr(estimator, "sharing", None) == "auto":
        hint = "if it belongs to a kind of sharing, name that kind with --sharing."
    else:
        hint = f"its settings are {', '.join(known)}."
    return f"This {type(estimator).__name__} has no setting {name!r}; {hint}"


def named_sharing(method: Method, task: Task) -> object:
    names = list(dict.fromkeys(method.sharing)) or (["graph"] if method.edges else [])
    if any("graph" in name.split("+") for name in names) != (method.edges is not None):
        raise ValueError("--sharing graph and --edges FILE go together; give both or neither.")

    def make(name: str) -> object:
        if "+" in name:
            return manyfit.sharing.Sum([make(part) for part in name.split("+")])  # type: ignore[misc]
        if name == "graph":
            return manyfit.sharing.Graph(_read_edges(str(method.edges), task))
        return name if name == "auto" else getattr(manyfit.sharing, name.title().replace("-", ""))()

    kinds = [make(name) for name in names]
    return kinds[0] if len(kinds) == 1 else kinds or None


def _read_edges(path: str, task: Task) -> list[tuple[object, ...]]:
    """A header, then for each edge one task's ids, the other's, and perhaps a weight."""
    n_ids = len(task) if isinstance(task, list) else 1
    try:
        sheet = read_sheet(path, ReadOptions())
    except ValueError:  # the names of the columns may be numbers
        sheet = read_sheet(path, ReadOptions(header_row=1))
    names = sorted(sheet.names, key=lambda name: name_key(name) == "weight")
    if (unused := names[2 * n_ids : -1]) and name_key(names[-1]) == "weight":
        note(f"Left out {preview(unused)} of {sheet.source}; edges are two tasks and a weight.")
        names = [name for name in names if name not in unused]
    if len(names) - 2 * n_ids not in (0, 1):
        raise ValueError(
            f"{sheet.source} has {len(names)} columns, but edges need {2 * n_ids} for the "
            "two tasks and may have one more for the weight."
        )
    columns = [read_ids(sheet, name) for name in names[: 2 * n_ids]]
    if any(name in column.cast(pl.String) for name in names[: 2 * n_ids] for column in columns):
        note(
            f"Took {preview(names)} in {sheet.source} as the header; if that is an edge, add a "
            "row of names above it.",
            label="Warning",
        )
    ids = [as_integers(column).to_list() for column in columns]
    ends = (
        [list(zip(*end, strict=True)) for end in (ids[:n_ids], ids[n_ids:])] if n_ids > 1 else ids
    )
    weights = [read_column(sheet, name, "number").to_list() for name in names[2 * n_ids :]]
    return list(zip(*ends, *weights, strict=True))
