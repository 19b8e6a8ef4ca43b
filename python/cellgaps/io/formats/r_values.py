"""R's saved objects as plain data. Nothing in them is ever evaluated, and only the parts asked for are converted."""

from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from cellgaps.data.names import Names, as_names
from cellgaps.data.sparse import Matrix, to_csr
from cellgaps.errors import InputError
from cellgaps.extras import require
from cellgaps.io.tables.text import unpacked
from cellgaps.memory import check_shape

_SPARSE = ("dgCMatrix", "dgRMatrix", "dgTMatrix")
_LATIN1 = 1 << 2
_KINDS = {"STR": "character", "INT": "integer", "REAL": "numeric", "LGL": "logical", "VEC": "list", "CLO": "function"}


class RValue:
    """`value["slot"]` is an attribute, which is how R stores the slots of an object. What is absent is false."""

    def __init__(self, parsed: Any = None) -> None:
        self._parsed = parsed if parsed is None or parsed.referenced_object is None else parsed.referenced_object
        self._type: str = "NILVALUE" if parsed is None else self._parsed.info.type.name

    def __bool__(self) -> bool:
        return self._type not in ("NILVALUE", "NIL", "SYM")  # an empty slot holds a symbol

    def __getitem__(self, name: str) -> "RValue":
        return self._attributes.get(name) or RValue()

    @cached_property
    def _attributes(self) -> dict[str, "RValue"]:
        return RValue(self._parsed.attributes).items() if self else {}

    @property
    def kind(self) -> str:
        """Its class, as R would tell it."""
        plain = "matrix" if self["dim"] else _KINDS.get(self._type, self._type.lower() if self else "NULL")
        return self["class"].texts()[0] or "" if self["class"] else plain

    def array(self) -> Any:
        """Its numbers, masked where they are NA."""
        return self._parsed.value if self._type in ("INT", "REAL", "LGL") else np.empty(0)

    def texts(self) -> list[str | None]:
        return [_text(each) for each in self._parsed.value] if self._type == "STR" else []

    def names(self) -> "Names | None":
        """Its texts as names. R's own row numbers are none."""
        return as_names("NA" if text is None else text for text in self.texts()) if self._type == "STR" else None

    def elements(self) -> list["RValue"]:
        return [RValue(each) for each in self._parsed.value] if self._type == "VEC" else []

    def items(self) -> dict[str, "RValue"]:
        """The parts of a list, of Bioconductor's lists, or of an environment, by name."""
        if self._type == "LIST":
            return dict(self._pairs())
        if self._type == "ENV":
            chains = (RValue(self._parsed.value.frame), *RValue(self._parsed.value.hash_table).elements())
            return {name: value for chain in chains for name, value in chain._pairs()}
        if self["listData"]:
            return self["listData"].items()
        names = self["names"].texts()
        return {(names and names[at]) or str(at + 1): each for at, each in enumerate(self.elements())}

    def _pairs(self) -> Iterator[tuple[str, "RValue"]]:
        link = self
        while link._type == "LIST":
            first, rest = link._parsed.value
            tag = RValue(link._parsed.tag)
            yield (_text(tag._parsed.value) or "" if tag._type == "SYM" else ""), RValue(first)
            link = RValue(rest)

    def dimnames(self) -> tuple["Names | None", "Names | None"]:
        rows, columns = (self["Dimnames"] or self["dimnames"]).elements() or (RValue(), RValue())
        return rows.names(), columns.names()

    def dense(self) -> Any:
        """A plain matrix, or None."""
        shape = self["dim"].array()
        if len(shape) != 2 or self._type not in ("INT", "REAL", "LGL"):
            return None
        return _filled(self.array()).reshape(shape, order="F")

    def is_matrix(self) -> bool:
        return self.kind in _SPARSE or self.kind == "dgeMatrix" or self.dense() is not None

    def transposed(self) -> Matrix:
        """Its columns as rows, which for R's usual sparse matrices takes no sorting."""
        if not self.is_matrix():
            raise InputError(
                f"its matrix is a {self.kind}, which cannot be read, or whose values lie in other files. In R, make it"
                ' a plain one with as(x, "dgCMatrix").'
            )
        n_rows, n_columns = map(int, (self["Dim"] or self["dim"]).array())
        check_shape(max(n_rows, n_columns), min(n_rows, n_columns))
        shape, values = (n_columns, n_rows), _filled(self["x"].array())
        rows, columns, offsets = (self[name].array() for name in "ijp")
        if self.kind == "dgCMatrix":
            matrix: Any = sp.csr_matrix((_single(values), rows, offsets), shape=shape)
        elif self.kind == "dgRMatrix":
            matrix = sp.csc_matrix((_single(values), columns, offsets), shape=shape)
        elif self.kind == "dgTMatrix":
            matrix = sp.coo_matrix((_single(values), (columns, rows)), shape=shape)
        else:
            matrix = _single(values.reshape(shape) if self["x"] else self.dense().T)
        return to_csr(matrix)

    def table(self, index: Names) -> pd.DataFrame:
        """The plain columns of a data frame. Those that are lists, matrices or tables are left out."""
        columns = ((name, each.column()) for name, each in self.items().items())
        return pd.DataFrame({name: column for name, column in columns if len(column) == len(index)}, index=index)

    def column(self) -> Any:
        values = self.array()
        if self["dim"]:
            return values[:0]
        if self["levels"]:
            codes, levels = pd.factorize(np.array(self["levels"].texts(), object))
            return pd.Categorical.from_codes(
                np.r_[-1, codes][np.ma.filled(values, 0)], as_names(levels), "ordered" in self["class"].texts()
            )
        if self.kind == "Date":
            return pd.to_datetime(_filled(values), unit="D").strftime("%Y-%m-%d").to_numpy(object)
        if self._type == "STR":
            return np.array(self.texts(), object)
        if self._type == "LGL" and np.ma.is_masked(values):
            return pd.arrays.BooleanArray(values.data, values.mask)
        return _filled(values)


def read_r_file(path: Path) -> dict[str, RValue]:
    """The objects of an .RData file by name, or the one object of an .rds file under no name."""
    require("rdata", "Reading R's files", '"rdata~=1.1.0"')
    parser = import_module("cellgaps.io.formats.r_parser").StreamParser
    with unpacked(path) as file:
        opening = file.readline(8)
        has_names = opening.startswith(b"RDX")
        if (file.readline(8) if has_names else opening) != b"X\n":
            raise InputError("it is not what R's saveRDS or save writes with its default settings")
        try:
            saved = RValue(parser(file).parse_whole())
        except (NotImplementedError, RecursionError) as error:
            raise InputError(f"it holds a part that cannot be read ({error}). Save the counts alone.") from error
    return saved.items() if has_names else {"": saved}


def _text(parsed: Any) -> str | None:
    return (
        None
        if parsed.value is None
        else str(parsed.value, "latin-1" if parsed.info.gp & _LATIN1 else "utf-8", "replace")
    )


def _filled(values: Any) -> Any:
    """With NaN for NA."""
    return values.astype(np.float64).filled(np.nan) if np.ma.is_masked(values) else np.asarray(values)


def _single(values: Any) -> Any:
    with np.errstate(over="ignore", invalid="ignore"):  # what is too large or NA is refused with its place
        return values.astype(np.float32, copy=False)
