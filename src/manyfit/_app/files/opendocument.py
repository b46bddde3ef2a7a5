"""What the reader of workbooks leaves out of an ODS file: merged cells, and long durations."""

import io
import re
import zipfile
from datetime import timedelta
from typing import TypeVar
from xml.etree.ElementTree import iterparse

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T(\d+)H(\d+)M([\d.]+)S")

Cell = TypeVar("Cell")
Place = tuple[int, int]


def is_spreadsheet(data: bytes) -> bool:
    if not data.startswith(b"PK"):
        return False
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return "content.xml" in archive.namelist()


def merged_ranges(data: bytes, sheet: str) -> list[tuple[Place, Place]]:
    """The top and the bottom of each cell that spans several rows."""
    ranges, name, row = [], None, 0
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        content = archive.read("content.xml")
    if b"number-rows-spanned" not in content:
        return []
    for event, element in iterparse(io.BytesIO(content), ("start", "end")):
        if event == "start" and element.tag == f"{_TABLE}table":
            name, row = element.get(f"{_TABLE}name"), 0
        elif event == "end" and element.tag == f"{_TABLE}table-row":
            column = 0
            for cell in element if name == sheet else []:
                if (span := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                    ranges.append(((row, column), (row + span - 1, column)))
                column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
            row += int(element.get(f"{_TABLE}number-rows-repeated", 1))
            element.clear()
    return ranges


def with_duration(cell: Cell) -> Cell | timedelta:
    """A duration that is no time of day comes as the file spells it, such as PT30H00M00S."""
    if not isinstance(cell, str) or not (match := _DURATION.fullmatch(cell)):
        return cell
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups()[1:])
    return timedelta(days, seconds, minutes=minutes, hours=hours) * (-1 if match[1] else 1)
