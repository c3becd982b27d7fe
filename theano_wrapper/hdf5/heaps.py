"""Finding a loop that HDF5 would follow until memory runs out.

A group in the oldest format, which is bob's, keeps its members' names in a "local heap", whose free
blocks form a linked list. Nothing there has a checksum, so one wrong byte can close that list.
"""

import mmap
import re
from collections import deque

import h5py

_SIGNATURE = re.compile(rb"HEAP\0")
_FIELDS_START, _END_OF_LIST = 8, 1

# HDF5's serial numbers of open files, so that one with many machines is searched once.
_passed: deque[object] = deque(maxlen=64)


def check_heaps(file: h5py.File) -> None:
    """Raise a ``ValueError`` if a heap in a file on disk has a list of free blocks with no end."""
    if file.driver != "sec2" or file.id.fileno in _passed:
        return
    address_size, length_size = file.id.get_create_plist().get_sizes()
    with mmap.mmap(file.id.get_vfd_handle(), 0, access=mmap.ACCESS_READ) as content:

        def number(start: int, size: int = length_size) -> int:
            return int.from_bytes(content[start : start + size], "little")

        # No file has room for more free blocks than this.
        blocks_left = len(content) // (2 * length_size)
        for heap in [match.start() + _FIELDS_START for match in _SIGNATURE.finditer(content)]:
            size, offset = number(heap), number(heap + length_size)
            data = file.userblock_size + number(heap + 2 * length_size, address_size)
            seen = set()
            # HDF5 itself stops at a block that is empty or outside the heap.
            while (
                offset != _END_OF_LIST and 0 < number(data + offset + length_size) <= size - offset
            ):
                if offset in seen or not blocks_left:
                    raise ValueError("A group's list of free space has a loop.")
                seen.add(offset)
                offset, blocks_left = number(data + offset), blocks_left - 1
    _passed.append(file.id.fileno)
