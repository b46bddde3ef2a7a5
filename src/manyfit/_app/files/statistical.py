"""The files of SPSS, Stata and SAS."""

import io
import re
from collections import Counter
from pathlib import Path

import polars as pl

from manyfit._app.files import limits
from manyfit._app.files.epochs import from_statistical
from manyfit._app.files.sheet import ReadOptions, Sheet, as_text, trimmed
from manyfit._table.spelling import YES_NO

_SIGNATURES = {
    "sav": rb"\$FL[23]",
    "por": rb".{0,200}SPSS PORT FILE",
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_ICONV = {"mac-roman": "macintosh"}

Labels = dict[float | str, str]


def statistical_format(data: bytes) -> str | None:
    """By pyreadstat's name for it."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, data, re.S)), None)


def read_statistical(data: bytes, form: str, source: str, options: ReadOptions) -> Sheet:
    """Values that the file declares as missing are empty, and codes are shown by their labels."""
    try:
        import pyreadstat
    except ImportError:
        raise ValueError(
            f"{source} is an SPSS, Stata or SAS file, which needs the extra: "
            "pip install 'manyfit[stats]'."
        ) from None
    name = _ICONV.get(options.encoding or "", options.encoding)
    encoding = {"encoding": name} if name and form != "por" else {}
    read = getattr(pyreadstat, f"read_{form}")
    try:
        values, about = read(
            io.BytesIO(data), output_format="polars", disable_datetime_conversion=True, **encoding
        )
        label_sets = about.value_labels
        if form == "sas7bdat" and (catalog := _catalog(Path(source))):
            label_sets = pyreadstat.read_sas7bcat(catalog, output_format="dict")[1].value_labels
            options.note(f"Took the labels of values from {catalog}.")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        if encoding:
            raise ValueError(f"{source} cannot be read with --encoding {name} ({error}).") from None
        raise ValueError(
            f"{source} is damaged, or its text needs --encoding ({error}); export it again."
        ) from None
    limits.check_columns(source, values.width)
    if values.is_empty():
        raise ValueError(f"{source} has no rows.")
    cells, stored = [], []
    for column in values.fill_nan(None):
        labels = label_sets.get(about.variable_to_label.get(column.name), {})
        if column.dtype.is_numeric() and not labels:
            shown_as = about.original_variable_types.get(column.name) or ""
            column = from_statistical(column, form, shown_as)
        cells.append(_labelled(column, labels, options) if labels else column)
        is_answer = bool(labels) and set(map(str.lower, labels.values())) <= YES_NO.keys()
        is_number = column.dtype.is_numeric() and not is_answer
        stored.append((column if is_number else column.clear(len(column))).cast(pl.Float64))
    rows = pl.int_range(1, values.height + 1, eager=True)
    return Sheet(source, trimmed(pl.DataFrame(cells)), rows, options, stored=pl.DataFrame(stored))


def _catalog(table: Path) -> Path | None:
    """SAS keeps labels in a file of their own."""
    beside = (table.with_suffix(".sas7bcat"), table.with_name("formats.sas7bcat"))
    return next((path for path in beside if path.is_file()), None)


def _labelled(column: pl.Series, labels: Labels, options: ReadOptions) -> pl.Series:
    """Categories if every value has a label. A scale with labels at its ends stays numbers."""
    codes = column.drop_nulls().unique().sort()
    used = {code: labels[code].strip() for code in codes if labels.get(code, "").strip()}
    if not used:
        return column
    is_answer = set(map(str.lower, used.values())) <= YES_NO.keys()
    # All of the labels count, not just those in use, so that each file names a code alike.
    n_codes = Counter(label.strip() for label in labels.values())
    for code, written in zip(codes, as_text(codes), strict=True):
        if code in used and n_codes[used[code]] > 1 and not is_answer:
            used[code] += f" ({written})"
    text = column.replace_strict(used, default=as_text(column), return_dtype=pl.String)
    if len(used) == len(codes):
        return text if is_answer else text.cast(pl.Categorical)
    if column.dtype.is_numeric():
        code, label = used.popitem()
        options.note(
            f"Only some values of {column.name!r} have labels, so it holds numbers; if one such as "
            f"{code:g} ({label!r}) means no value, pass it to --missing."
        )
    return text
