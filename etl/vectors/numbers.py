"""Vectors as lists of 32-bit floats, however they were saved. A number that cannot be read becomes NaN."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phevec.errors import InputError
from phevec.histories import offsets_of

# What JSON, PostgreSQL, NumPy, PyTorch and R print around the numbers.
_WRAPPING = r"""dtype=[\w.]+|[A-Za-z_][\w.]*\(|[\[\]{}()"']"""
# A map from names or places to numbers, or Spark ML's (size,[places],[numbers]).
_SPARSE = r"""["'\d]:|\(\d+, ?\["""
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_SEPARATORS = " \t\n\xa0,;|"


def from_cells(cells: pa.Array, place: str) -> pa.ListArray:
    """Each cell is a list, or its text. An empty one gives null."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if _is_text(cells.type):
        cells = _split(cells.cast(pa.string()), place)
    if not is_list(cells.type):
        raise InputError(
            f"The vectors of {place} are neither lists of numbers nor their text. Save each as a list with every "
            "number, zeros too, or name their column with --vector-column."
        )
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    return _lists(floats(pc.list_flatten(cells), place), lengths)


def from_columns(columns: Sequence[pa.Array], place: str) -> pa.ListArray:
    """One column for each number."""
    values = np.column_stack([floats(column, place) for column in columns])
    return _lists(values.ravel(), np.full(len(values), len(columns)))


def from_rows(cells: list[str], width: int, place: str, *, decimal_commas: bool) -> pa.ListArray:
    """The text of `width` numbers for each vector."""
    texts = pa.array(cells, pa.string())
    values = floats(pc.replace_substring(texts, ",", ".") if decimal_commas else texts, place)
    return _lists(values, np.full(len(cells) // width, width))


def floats(values: pa.Array, place: str) -> np.ndarray:
    if _is_text(values.type):
        try:
            values = values.cast(pa.float64())
        except pa.ArrowInvalid:
            values = pc.replace_substring(pc.utf8_trim(values.cast(pa.string()), " \xa0"), "\N{MINUS SIGN}", "-")
            values = pc.if_else(pc.match_substring_regex(values, _NUMBER), values, None)
    elif pa.types.is_nested(values.type) or pa.types.is_temporal(values.type):
        raise InputError(f"The vectors of {place} hold something other than numbers. Save each as one flat list.")
    with np.errstate(over="ignore"):
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).astype(np.float32)


def is_list(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return any(is_kind(kind) for is_kind in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list))


def _is_text(kind: pa.DataType) -> bool:
    return any(is_kind(kind) for is_kind in (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view))


def _split(texts: pa.Array, place: str) -> pa.ListArray:
    if pc.any(pc.match_substring(texts, "...")).as_py():
        raise InputError(
            f"The vectors of {place} were shortened with ... when they were printed, and numbers are lost. "
            "Save them as Parquet, or as lists: in NumPy, with tolist()."
        )
    if pc.any(pc.match_substring_regex(texts, _SPARSE)).as_py():
        raise InputError(f"The vectors of {place} are sparse. Save each as a list with every number, zeros too.")
    texts = pc.utf8_trim(pc.replace_substring_regex(texts, _WRAPPING, " "), _SEPARATORS)
    # In 0,5;0,25 and in 0,5 0,25 the commas are decimal points.
    has_decimal_commas = pc.and_not(
        pc.match_substring_regex(texts, r"[;|]|\d\s+[-+]?\d"), pc.match_substring(texts, ".")
    )
    if pc.any(has_decimal_commas).as_py():
        texts = pc.if_else(has_decimal_commas, pc.replace_substring(texts, ",", "."), texts)
    for separator in ",;|":
        texts = pc.replace_substring(texts, separator, " ")
    return pc.utf8_split_whitespace(pc.if_else(pc.equal(texts, ""), None, texts))


def _lists(values: np.ndarray, lengths: np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), values, mask=pa.array(lengths == 0))
