"""Tables of labels, as people and spreadsheets write them."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple
from unicodedata import normalize

from streampca.errors import InputError
from streampca.sources.kinds import kind_of_name

# Each in order of preference, in lower case and with only letters and digits.
_NAME_HEADS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename"),
    *("imgname", "image", "img", "url", "name", "imageid", "id"),
)
_LABEL_HEADS = (
    *("label", "labels", "class", "classname", "category"),
    *("target", "person", "identity", "subject", "y"),
)
_N_SNIFFED = 200
_WHOLE_FLOAT = re.compile(r"-?\d{1,15}\.0|-?\d\.\d{18}e\+0\d")  # From pandas; from np.savetxt.
_SPACED = re.compile(r"(.+?\.\w{2,5}(?:#\S+)?) +(\S.*)")


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


def _is_file(cell: str) -> bool:
    steps = cell.partition("?")[0].split("#")
    return cell.startswith("array-") or any(kind_of_name(s) or s.endswith(".zarr") for s in steps)


def _split(text: str, delimiter: str, n_rows: int | None = None) -> list[_Row]:
    """The rows that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = (_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return list(islice((row for row in rows if any(row.cells)), n_rows))


def _agreement(rows: list[_Row]) -> tuple[int, int]:
    """How many rows share a width of two or more, and how many have a file's name in a cell."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    n_named = sum(any(map(_is_file, row.cells)) for row in rows if len(row.cells) > 1)
    return max(widths.values(), default=0), n_named


def _rows(text: str) -> list[_Row]:
    start = text[: 2**16]
    samples = {delimiter: _split(start, delimiter, _N_SNIFFED) for delimiter in "\t;,|"}
    delimiter = max(samples, key=lambda delimiter: _agreement(samples[delimiter]))
    if 2 * _agreement(samples[delimiter])[0] >= len(samples[delimiter]):
        return _split(text, delimiter)
    rows = _split(text, "\t")
    for row in rows:
        if (found := _SPACED.fullmatch(row.cells[0])) and _is_file(found[1]):
            row.cells[:] = found.groups()
    return rows


def _column_of(row: _Row, heads: tuple[str, ...]) -> int | None:
    words = [re.sub(r"[\W_]", "", cell.lower()) for cell in row.cells]
    return next((words.index(head) for head in heads if head in words), None)


def _header(rows: list[_Row]) -> int | None:
    """The place of the row of headings. Titles and notes may stand above it."""
    for place, row in enumerate(rows[:20]):
        if row.n_filled > 1 and any(map(_is_file, row.cells)):
            break
        has_label = _column_of(row, _LABEL_HEADS) is not None
        if row.n_filled > 1 and (has_label or _column_of(row, _NAME_HEADS) is not None):
            return place
    return None


def _columns(header: _Row | None, body: list[_Row]) -> tuple[int, int]:
    """The columns of the names and of the labels."""
    sample = [(i, cell) for row in body[:_N_SNIFFED] for i, cell in enumerate(row.cells) if cell]
    with_files = Counter(column for column, cell in sample if _is_file(cell))
    filled = sorted({column for column, _ in sample})
    name = _column_of(header, _NAME_HEADS) if header else None
    label = _column_of(header, _LABEL_HEADS) if header else None
    if with_files and name not in with_files:
        name = with_files.most_common(1)[0][0]
    if name is None:
        name = next((column for column in filled if column != label), 0)
    if label is None or label == name:
        others = [column for column in filled if column != name]
        if len(others) != 1:
            raise InputError(
                "it is not clear which column holds the labels; head two columns `name` and `label`"
            )
        label = others[0]
    return name, label


def _tidy(label: str) -> str:
    """Labels that look the same must be one class."""
    return normalize("NFC", " ".join(label.split()))


def _as_counted(labels: list[str]) -> list[str]:
    """Class numbers that were all saved as floats give the labels that an array of them would."""
    if all(_WHOLE_FLOAT.fullmatch(text) and float(text).is_integer() for text in set(labels)):
        return [str(int(float(text))) for text in labels]
    return labels


def _one_a_line(rows: list[_Row]) -> list[str]:
    """The labels, below their heading if they have one."""
    heads = [_column_of(row, _LABEL_HEADS[:5]) for row in rows[:5]]
    if 0 in heads and sum(row.cells == rows[heads.index(0)].cells for row in rows) == 1:
        rows = rows[heads.index(0) + 1 :]
    if not rows:
        raise InputError("it holds no labels")
    sample = rows[:_N_SNIFFED]
    if 2 * sum(any(map(_is_file, row.cells)) for row in sample) >= len(sample):
        raise InputError("it holds names but no labels; add a second column")
    return [_tidy(next(filter(None, row.cells))) for row in rows]


def parse(data: bytes) -> tuple[list[str] | None, list[str]]:
    """Names and their labels. A table of one column has no names: it labels rows in order."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text; save the table as CSV UTF-8") from None
    if "\0" in text:
        raise InputError("it is not UTF-8 text; save the table as CSV UTF-8")
    rows = _rows(text)
    if not rows:
        raise InputError("it holds no labels")
    if all(row.n_filled == 1 for row in rows):
        return None, _as_counted(_one_a_line(rows))
    place = _header(rows)
    header, body = (None, rows) if place is None else (rows[place], rows[place + 1 :])
    if header is None:  # What stands above the first file's name is a title or a heading.
        named = (i for i, row in enumerate(body[:20]) if any(map(_is_file, row.cells)))
        body = body[next(named, 0) :]
    name, label = _columns(header, body)
    width = (
        len(header.cells) if header else Counter(len(r.cells) for r in body).most_common(1)[0][0]
    )
    names, labels = [], []
    for line, cells in body:
        if any(cells[max(width, label + 1, name + 1) :]):
            raise InputError(
                f"line {line} has more cells than the others; put quotes around {cells[name]!r} "
                "and its label"
            )
        if any("\n" in cell for cell in cells[name : name + 1] + cells[label : label + 1]):
            raise InputError(
                f"a name or label runs over a line break before line {line}; close any open quote"
            )
        if header and cells == header.cells:  # Tables were joined.
            continue
        if max(name, label) < len(cells) and cells[name] and cells[label]:
            names.append(cells[name])
            labels.append(_tidy(cells[label]))
    return names, _as_counted(labels)
