"""Reading within limits, from files that may be damaged or made by anyone."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from theano_wrapper.hdf5.heaps import check_heaps
from theano_wrapper.hdf5.locations import Location, as_path, check_open, regular_file

# One reading yields at most MAX_BYTES, and at most FREE_BYTES plus EXPANSION times the file's size.
MAX_BYTES = 2**32
FREE_BYTES = 2**24
EXPANSION = 100

# Any other filter would make HDF5 look for a plug-in.
_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}
_KINDS = {"b": "booleans", "i": "integers", "u": "integers", "f": "floats", "S": "fixed-size text"}
_FAILURES = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError, zlib.error)
_CHECKSUM_BYTES = 4
# More than the filters' headers can add to a chunk.
_CHUNK_SLACK = 2**10


class BadFileError(ValueError, RuntimeError, OSError):
    """A file is damaged, of another kind, or unsafe to read. bob programs catch RuntimeError."""


@dataclass
class _Allowance:
    file_size: int
    spent: int = 0

    def spend(self, name: str, size: int) -> None:
        self.spent += size
        if self.spent > MAX_BYTES:
            raise ValueError(f"{name} declares {size:,} bytes, past the limit of {MAX_BYTES:,}.")
        if self.spent > FREE_BYTES + EXPANSION * self.file_size:
            raise ValueError(
                f"{name} declares {size:,} bytes, far more than a file of {self.file_size:,} holds."
            )


class Reader:
    """A group whose members are checked before anything is followed or allocated.

    Names are those of direct members. Get one from ``reading``, which reports its errors.
    """

    def __init__(self, group: h5py.Group, allowance: _Allowance, prefix: str = "") -> None:
        self._group, self._allowance, self._prefix = group, allowance, prefix

    def __contains__(self, name: str) -> bool:
        # A path would be resolved through whatever links it passes.
        return bool(name) and "/" not in name and self._group.id.links.exists(name.encode())

    def require(self, *names: str) -> None:
        """Raise an error that lists those of ``names`` which are absent."""
        missing = [self._prefix + name for name in names if name not in self]
        if missing:
            raise ValueError(f"It lacks {', '.join(missing)}.")

    def group(self, name: str) -> "Reader":
        """Return a subgroup."""
        return Reader(self._member(name, h5py.Group), self._allowance, f"{self._prefix}{name}/")

    def array(self, name: str, kinds: str = "fiu") -> np.ndarray:
        """Return a dataset whose dtype is of one of NumPy's ``kinds``, out of "biufS"."""
        dataset, label = self._member(name, h5py.Dataset), self._prefix + name
        plist = dataset.id.get_create_plist()
        if plist.get_layout() == h5py.h5d.VIRTUAL or plist.get_external_count():
            raise ValueError(f"{label} keeps its data in other files.")
        size = self._admit(label, dataset.id, kinds)
        if plist.get_layout() == h5py.h5d.CHUNKED:
            self._check_chunks(label, dataset, plist)
        elif not size <= dataset.id.get_storage_size() <= self._allowance.file_size:
            raise ValueError(f"{label} declares {size:,} bytes that the file does not hold.")
        return np.asarray(dataset[()])

    def item(self, name: str, kinds: str = "fiu") -> Any:
        """Return the one value in a dataset of any rank. Text is decoded as UTF-8."""
        return _only(self._prefix + name, self.array(name, kinds))

    def attribute(self, name: str, kinds: str = "fiu") -> Any:
        """Return the one value of an attribute, as ``item`` does, or None if it is absent."""
        if name not in self._group.attrs:
            return None
        label = f"Attribute {self._prefix}{name}"
        self._admit(label, self._group.attrs.get_id(name), kinds)
        return _only(label, np.asarray(self._group.attrs[name]))

    def _member(self, name: str, kind: type) -> Any:
        self.require(name)
        if self._group.id.links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
            raise ValueError(f"{self._prefix}{name} is a link, and links are not followed.")
        member = self._group[name]
        if not isinstance(member, kind):
            raise ValueError(f"{self._prefix}{name} is not a {kind.__name__.lower()}.")
        return member

    def _admit(self, label: str, stored: Any, kinds: str) -> int:
        """Check the type of a dataset or attribute, and count its bytes against the limits."""
        dtype, shape = stored.dtype, stored.shape
        # HDF5 would convert any bit layout that a damaged header describes, without checking it.
        usual = dtype.kind in "bS" or stored.get_type() == h5py.h5t.py_create(dtype)
        if dtype.kind not in kinds or shape is None or not usual:
            wanted = " or ".join(dict.fromkeys(_KINDS[kind] for kind in kinds))
            raise ValueError(f"{label} must hold plain {wanted}, not this kind of {dtype}.")
        size = math.prod(shape) * dtype.itemsize
        self._allowance.spend(label, size)
        return size

    def _check_chunks(self, label: str, dataset: h5py.Dataset, plist: Any) -> None:
        filters = [plist.get_filter(i)[0] for i in range(plist.get_nfilters())]
        if not _FILTERS.issuperset(filters):
            raise ValueError(f"{label} is compressed with something other than gzip.")
        counts = [-(-n // chunk) for n, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
        padding = math.prod(counts) * math.prod(dataset.chunks) - dataset.size
        self._allowance.spend(label, padding * dataset.dtype.itemsize)
        # HDF5 inflates a chunk without bound, and reads past the end of one that is too short.
        size = math.prod(dataset.chunks) * dataset.dtype.itemsize
        room = np.empty(2 * size + _CHUNK_SLACK if dataset.size else 0, np.uint8)
        # Chunks are looked up one by one, since HDF5 crashes in listing an index that has a loop.
        for place in range(math.prod(counts)):
            start = np.multiply(np.unravel_index(place, counts), dataset.chunks)
            try:
                skipped, chunk = dataset.id.read_direct_chunk(start, out=room)
            except _FAILURES as error:
                raise ValueError(f"{label} declares data that the file does not hold.") from error
            if _unpacked_size(chunk, filters, skipped, size) != size:
                raise ValueError(f"{label} has a chunk of the wrong size.")


def _unpacked_size(chunk: bytes, filters: list[int], skipped: int, expected: int) -> int:
    """Return the size of a chunk with its filters undone, stopping just past ``expected``."""
    for position, code in reversed(list(enumerate(filters))):
        if skipped >> position & 1:
            continue
        if code == h5py.h5z.FILTER_FLETCHER32:
            chunk = chunk[:-_CHECKSUM_BYTES]
        elif code == h5py.h5z.FILTER_DEFLATE:
            chunk = zlib.decompressobj().decompress(chunk, expected + _CHECKSUM_BYTES + 1)
    return len(chunk)


def _only(label: str, array: np.ndarray) -> Any:
    if array.size != 1:
        raise ValueError(f"{label} must hold one value, got shape {array.shape}.")
    value = array.item()
    return value.decode() if isinstance(value, bytes) else value


@contextmanager
def reading(source: Location, content: str) -> Iterator[Reader]:
    """Read from a path, or from an open file or group, which stays open.

    A failure in the block, its own ``ValueError`` included, becomes a ``BadFileError`` that names
    the file and the ``content`` expected. A missing or forbidden path raises its usual error.
    """
    if is_open := isinstance(source, h5py.Group):
        check_open(source)
        path = source.file.filename
    else:
        path = as_path(source)
        regular_file(path)
    try:
        opened: Any = nullcontext(source) if is_open else h5py.File(path, "r")
        with opened as group:
            check_heaps(group.file)
            yield Reader(group, _Allowance(group.file.id.get_filesize()))
    except (PermissionError, BlockingIOError):
        raise
    except _FAILURES as error:
        raise BadFileError(
            f"Cannot read {content} from {path!r}: it is damaged or of another kind. {error}"
        ) from error
