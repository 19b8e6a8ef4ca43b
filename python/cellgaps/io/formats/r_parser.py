"""rdata's parser of R's saved objects, with the parts that it lacks. Importing this module needs rdata."""

import io
import struct
from typing import Any, BinaryIO, cast

import numpy as np
import numpy.typing as npt
from rdata.parser import DEFAULT_ALTREP_MAP, RObject, RObjectInfo, RObjectType
from rdata.parser._parser import wrap_constructor
from rdata.parser._xdr import ParserXDR

from cellgaps.memory import require_memory

_INTEGER = struct.Struct(">i")
_CHECKED_BYTES = 2**24
_CHUNK_BYTES = 2**19
_NA = -(2**31)
_BYTE_STRINGS = (RObjectType.CHAR.value, RObjectType.RAW.value)
_HAS_ATTRIBUTES = 1 << 9
# rdata does not know R's codes for the base namespace, an unbound value and a package. Each is laid out as one that
# it does know, and nothing here looks into them.
_LAID_OUT_AS = {250: RObjectType.GLOBALENV.value, 252: RObjectType.GLOBALENV.value, 248: RObjectType.NAMESPACE.value}
_CALLS = {RObjectType[name].value for name in ("LANG", "LIST", "ATTRLANG", "ATTRLIST", "BCREPDEF")}


def _numbers_as_text(state: RObject) -> tuple[RObjectInfo, Any]:
    """R puts off the work of `as.character`. rdata does it, but turns NA into the text "nan"."""
    numbers = np.ma.masked_invalid(state.value[0].value)
    state.value[0].value = numbers.filled(0)
    info, texts = DEFAULT_ALTREP_MAP[b"deferred_string"](state)
    for position in np.flatnonzero(np.ma.getmaskarray(numbers)):
        texts[position].value = None
    return info, texts


class StreamParser(ParserXDR):
    """Reads from an open file, so that the unpacked bytes are never in memory beside the arrays."""

    def __init__(self, file: BinaryIO) -> None:
        constructors = {**DEFAULT_ALTREP_MAP, b"wrap_list": wrap_constructor, b"deferred_string": _numbers_as_text}
        super().__init__(memoryview(b""), expand_altrep=True, altrep_constructor_dict=constructors)
        self.stream = io.BufferedReader(cast(io.RawIOBase, file))  # most reads are of a few bytes
        self.put_back: int | None = None
        self.is_after_x = False
        self.infos: dict[int, RObjectInfo] = {}

    def parse_whole(self) -> RObject:
        with self.stream:
            parsed = self.parse_all().object
            self.stream.read(1)  # a compressed file checks its sum at the end
        return parsed

    def parse_int(self) -> int:
        if self.put_back is None:
            return int(_INTEGER.unpack(self.stream.read(4))[0])
        number, self.put_back = self.put_back, None
        return number

    def parse_string(self, length: int) -> bytes:
        if length > _CHECKED_BYTES:
            require_memory(length, "reading one of its vectors")
        content = self.stream.read(max(length, 0))
        if len(content) != length:
            raise EOFError("it ends too soon")
        return content

    def _parse_array_values(self, dtype: npt.DTypeLike, length: int) -> npt.NDArray[Any]:
        stored = np.dtype(dtype).newbyteorder(">")
        if length < 0:
            raise NotImplementedError("a vector has more than 2**31 entries")
        if length * stored.itemsize > _CHECKED_BYTES:
            require_memory(length * stored.itemsize, "reading one of its vectors")
        # The values of a sparse matrix, in its slot x, are most of a file, and will be needed in single precision.
        values = np.empty(length, np.float32 if self.is_after_x and stored.kind == "f" else dtype)
        step = _CHUNK_BYTES // stored.itemsize
        for start in range(0, length, step):
            part = values[start : start + step]
            with np.errstate(over="ignore", invalid="ignore"):  # what is too large or NA is refused with its place
                part[:] = np.frombuffer(self.parse_string(len(part) * stored.itemsize), stored)
        return values

    def parse_nullable_int_array(self, *, fill_value: Any = _NA) -> Any:
        values = self._parse_array(np.int32)
        return np.ma.masked_equal(values, _NA, copy=False) if values.min(initial=0) == _NA else values

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: Any = None
    ) -> RObject:
        if info_int is None:
            flags = self.parse_int()
            kind = flags & 0xFF
            # Strings are most of the objects, and rdata's general path is slow. Raw vectors it cannot read at all.
            if kind in _BYTE_STRINGS:
                length = self.parse_int()
                content = None if length == -1 else self.parse_string(length)
                attributes = self.parse_R_object(reference_list) if flags & _HAS_ATTRIBUTES else None
                if flags not in self.infos:
                    self.infos[flags] = RObjectInfo(RObjectType(kind), False, False, False, flags >> 12, 0)
                return RObject(self.infos[flags], content, attributes)
            self.put_back = _LAID_OUT_AS.get(flags, flags)
        parsed = super().parse_R_object(reference_list, bytecode_rep_list, info_int)
        symbol = parsed.referenced_object or parsed
        self.is_after_x = symbol.info.type is RObjectType.SYM and symbol.value.value == b"x"
        return parsed

    def _parse_bytecode(self, reference_list: Any, bytecode_rep_list: Any = None) -> Any:
        """Passes over a compiled function, such as Seurat keeps in its log of commands. rdata loses its way in many."""
        self.parse_int()  # the number of its shared parts
        self._skip_compiled(RObjectType.BCODE.value, reference_list)

    def _skip_compiled(self, kind: int, references: Any) -> None:
        if kind == RObjectType.BCODE.value:
            self.parse_R_object(references)
            for _ in range(self.parse_int()):
                self._skip_compiled(self.parse_int(), references)
            return
        while kind in _CALLS:
            if kind == RObjectType.BCREPDEF.value:
                _position, kind = self.parse_int(), self.parse_int()
            if kind in (RObjectType.ATTRLANG.value, RObjectType.ATTRLIST.value):
                self.parse_R_object(references)
            self.parse_R_object(references)  # its tag, which its first element and then the others follow
            self._skip_compiled(self.parse_int(), references)
            kind = self.parse_int()
        if kind == RObjectType.BCREPREF.value:
            self.parse_int()
        else:
            self.parse_R_object(references)
