"""Which column of a Parquet file holds its images, and which their labels."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from streampca.errors import InputError
from streampca.sources.formats.layouts import NotImagesError
from streampca.sources.kinds import HEAD_BYTES, is_dicom, is_surely_image

_LABEL_NAMES = ("label", "labels", "class", "cls", "class_name", "category", "target")
# A column that declares nothing is judged by its first cells with bytes, among its first rows.
_MOST_CELLS, _MOST_ROWS = 16, 4096
# Looking into a larger page could break the memory budget, so its column is taken for images.
_MOST_PAGE_BYTES = 2**26


class LabelColumn(NamedTuple):
    name: str
    class_names: list[str] | None  # What its numbers stand for, if the file says.

    def text(self, value: Any) -> str:
        """Empty for a row with no label, which Hugging Face writes as -1."""
        if value is None or value != value:
            return ""
        if self.class_names and isinstance(value, int):
            return str(self.class_names[value]) if 0 <= value < len(self.class_names) else ""
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """What Hugging Face's `datasets` says of each column."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


def _plain_type(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_binary(kind: Any) -> bool:
    kind = _plain_type(kind)
    is_fixed = pa.types.is_fixed_size_binary(kind)
    return bool(is_fixed or kind in (pa.binary(), pa.large_binary(), pa.binary_view()))


def bytes_path(schema: Any, column: str) -> str | None:
    """Parquet's name for the bytes in a column: the column itself, or a struct's `bytes`."""
    kind = schema.field(column).type
    if pa.types.is_struct(kind):
        has_bytes = any(field.name == "bytes" and _is_binary(field.type) for field in kind)
        return f"{column}.bytes" if has_bytes else None
    return column if _is_binary(kind) else None


def cells(column: Any) -> list[bytes | None]:
    """The bytes in a batch's column."""
    is_struct = pa.types.is_struct(column.type)
    found: list[bytes | None] = (column.flatten()[0] if is_struct else column).to_pylist()
    return found


def sizes(table: Any, path: str, group: int) -> tuple[int, int]:
    """About the bytes in one cell of a row group, and in one of its pages when that is unpacked.

    The footer gives the size of no page but the dictionary's. Writers make the others alike.
    """
    chunk = table.metadata.row_group(group).column([one.path for one in table.schema].index(path))
    cell_bytes = chunk.total_uncompressed_size // max(1, chunk.num_values) + 1
    if not chunk.has_dictionary_page:
        return cell_bytes, cell_bytes
    ratio = chunk.total_uncompressed_size / max(1, chunk.total_compressed_size)
    page_bytes = int(ratio * (chunk.data_page_offset - chunk.dictionary_page_offset))
    return cell_bytes, max(cell_bytes, page_bytes)


def _first_cells(table: Any, path: str) -> Iterator[bytes]:
    batches = table.iter_batches(1, columns=[path], use_threads=False)
    found = (cells(batch.column(0))[0] for batch in islice(batches, _MOST_ROWS))
    return islice(filter(None, found), _MOST_CELLS)


def _image_columns(table: Any) -> list[str]:
    schema = table.schema_arrow
    features = _features(schema)

    def holds_images(column: str) -> bool:
        if (path := bytes_path(schema, column)) is None:
            return False
        if (declared := features.get(column, {}).get("_type")) in ("Image", "Audio", "Video"):
            return bool(declared == "Image")
        if sizes(table, path, 0)[1] > _MOST_PAGE_BYTES:
            return True
        heads = (cell[:HEAD_BYTES] for cell in _first_cells(table, path))
        return any(is_dicom(head) or is_surely_image(head) for head in heads)

    return [name for name in schema.names if schema.names.count(name) == 1 and holds_images(name)]


def image_column(table: Any, asked: str | None, file_name: str) -> tuple[str, bool]:
    """The column to read, and whether it is the only one with images."""
    found, schema = _image_columns(table), table.schema_arrow
    if asked is not None:
        if asked not in schema.names:
            raise InputError(f"it has no column {asked}, only {', '.join(schema.names)}")
        if bytes_path(schema, asked) is None:
            raise InputError(f"its column {asked} does not hold the bytes of image files")
        return asked, found == [asked]
    if not found:
        raise NotImagesError(
            "none of its columns holds the bytes of image files; paths in it are not followed, "
            "so give the files themselves"
        )
    if len(found) > 1:
        raise InputError(
            f"it has images in several columns ({', '.join(found)}); "
            f"name one, as in {file_name}#{found[0]}"
        )
    return found[0], True


def label_column(schema: Any) -> LabelColumn | None:
    """The column with a usual name for labels, or else the first that declares classes."""
    features = _features(schema)
    plain = [
        field.name
        for field in schema
        if not (pa.types.is_nested(_plain_type(field.type)) or _is_binary(field.type))
    ]
    named = [name for usual in _LABEL_NAMES for name in plain if name.lower() == usual]
    declared = [name for name in plain if features.get(name, {}).get("_type") == "ClassLabel"]
    if (name := next(iter(named + declared), None)) is None:
        return None
    class_names = features.get(name, {}).get("names")
    return LabelColumn(name, class_names if isinstance(class_names, list) else None)
