"""Tables of labels, read by the rule that docs/sources.md states."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from streampca.errors import InputError
from streampca.sources.kinds import kind_of_name
from streampca.sources.labels.spelling import normal_label

# Each in order of preference, in lower case and with only letters and digits.
_NAME_HEADS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename"),
    *("imgname", "image", "img", "url", "name", "imageid", "id"),
)
_CLASS_HEADS = ("label", "labels", "class", "classname", "category")
_LABEL_HEADS = (*_CLASS_HEADS, "target", "person", "identity", "subject", "y")
_MOST_TITLES = 20  # The rows in which a table has to start.
_MOST_COLUMN_TITLES = 5  # Fewer for one column, where a label could be taken for its heading.
_N_SAMPLED = 200  # The rows that decide the delimiter and the columns.
_WHOLE_FLOAT = re.compile(r"-?\d{1,15}\.0|-?\d\.\d{18}e\+0\d")  # From pandas; from np.savetxt.
_SPACED = re.compile(r"(.+?\.\w{2,5}(?:#\S+)?) +(\S.*)")  # A name up to its suffix, and a label.


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def names_a_file(self) -> bool:
        return any(map(_is_file, self.cells))

    def column(self, headings: tuple[str, ...]) -> int | None:
        """The column that this row heads with the best of `headings`."""
        words = [re.sub(r"[\W_]", "", cell.lower()) for cell in self.cells]
        return next((words.index(heading) for heading in headings if heading in words), None)


def parse(data: bytes) -> tuple[list[str] | None, list[str]]:
    """Names and their labels. A table of one column has no names: it labels rows in order."""
    rows = _rows(_decoded(data))
    if all(len(row.filled) == 1 for row in rows):
        return None, _tidied(_one_column(rows))
    header, body = _header_and_body(rows)
    pairs = _pairs(header, body) if body else []
    return [name for name, _ in pairs], _tidied([label for _, label in pairs])


def _decoded(data: bytes) -> str:
    if b"\0" in data:
        raise InputError("it is not UTF-8 text; save the table as CSV UTF-8")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text; save the table as CSV UTF-8") from None


def _is_file(cell: str) -> bool:
    steps = cell.partition("?")[0].split("#")
    return cell.startswith("array-") or any(kind_of_name(s) or s.endswith(".zarr") for s in steps)


def _split(text: str, delimiter: str, n_rows: int | None = None) -> list[_Row]:
    """The rows that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = (_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return list(islice((row for row in rows if any(row.cells)), n_rows))


def _rows(text: str) -> list[_Row]:
    """The cells, by a delimiter that splits half of the rows. Headings decide, then file names."""
    scores = {}
    for delimiter in "\t;,|":
        sample = _split(text[: 2**16], delimiter, _N_SAMPLED)
        split = [row for row in sample if len(row.cells) > 1]
        if 2 * len(split) >= len(sample):
            is_headed = bool(split) and None not in map(
                split[0].column, (_NAME_HEADS, _LABEL_HEADS)
            )
            scores[delimiter] = is_headed, sum(row.names_a_file for row in split), len(split)
    if scores:
        return _split(text, max(scores, key=scores.__getitem__))
    rows = _split(text, "\t")
    for row in rows:
        if (found := _SPACED.fullmatch(row.cells[0])) and _is_file(found[1]):
            row.cells[:] = found.groups()
    return rows


def _one_column(rows: list[_Row]) -> list[str]:
    """The labels, below their heading if they have one. A word that recurs is a label."""
    sample = rows[:_N_SAMPLED]
    if sample and 2 * sum(row.names_a_file for row in sample) >= len(sample):
        raise InputError("it holds names but no labels; add a second column")
    labels = [row.filled[0] for row in rows]
    for place, row in enumerate(rows[:_MOST_COLUMN_TITLES]):
        if row.column(_CLASS_HEADS) is not None and labels.count(labels[place]) == 1:
            return labels[place + 1 :]
    return labels


def _header_and_body(rows: list[_Row]) -> tuple[_Row, list[_Row]]:
    """The table starts at a file's name or a known heading. Without headings, they are blank."""
    for place, row in enumerate(rows[:_MOST_TITLES]):
        if len(row.filled) < 2:
            continue
        if row.names_a_file:
            return _Row(0, [""] * len(row.cells)), rows[place:]
        if row.column(_NAME_HEADS + _LABEL_HEADS) is not None:
            # Tables that were joined repeat their headings.
            return row, [other for other in rows[place:] if other.cells != row.cells]
    return _Row(0, [""] * len(rows[0].cells)), rows


def _columns(header: _Row, body: list[_Row]) -> tuple[int, int]:
    """The columns of the names and of the labels."""
    sample = [(i, cell) for row in body[:_N_SAMPLED] for i, cell in enumerate(row.cells) if cell]
    filled = sorted({column for column, _ in sample})
    n_files = Counter(column for column, cell in sample if _is_file(cell))
    most = max(n_files.values(), default=0)
    with_files = sorted(n_files, key=lambda column: (2 * n_files[column] <= most, column))
    name, label = header.column(_NAME_HEADS), header.column(_LABEL_HEADS)
    if name is None or (with_files and name not in with_files):
        name = next((column for column in with_files or filled if column != label), filled[0])
    if label is not None and label != name:
        return name, label
    others = [column for column in filled if column != name]
    if len(others) != 1:
        raise InputError(
            "it is not clear which column holds the labels; head two columns `name` and `label`"
        )
    return name, others[0]


def _pairs(header: _Row, body: list[_Row]) -> list[tuple[str, str]]:
    """The name and label of each row that has both."""
    name, label = _columns(header, body)
    width, pairs = max(len(header.cells), name + 1, label + 1), []
    for line, cells in body:
        cells += [""] * (width - len(cells))
        if any(cells[width:]):
            raise InputError(
                f"line {line} has more cells than the others; put quotes around {cells[name]!r} "
                "and its label"
            )
        if "\n" in cells[name] + cells[label]:
            raise InputError(
                f"a name or label runs over a line break before line {line}; close any open quote"
            )
        if cells[name] and cells[label]:
            pairs.append((cells[name], cells[label]))
    return pairs


def _tidied(labels: list[str]) -> list[str]:
    """Labels that look the same are one class, and whole floats read as an array's would."""
    if not labels:
        raise InputError("it holds no labels")
    labels = [normal_label(label) for label in labels]
    if all(_WHOLE_FLOAT.fullmatch(text) and float(text).is_integer() for text in set(labels)):
        return [str(int(float(text))) for text in labels]
    return labels
