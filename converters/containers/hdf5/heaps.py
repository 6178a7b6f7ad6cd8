"""Checks the heaps in which HDF5 keeps text, since libhdf5 allocates whatever length a damaged string claims."""

import struct

STRING = struct.Struct("<IQI")  # length, address of its heap, number there
_HEAP_ENTRY = struct.Struct("<H6xQ")  # number, size


class Heaps:
    """`data` is the file from its superblock on."""

    def __init__(self, data: memoryview) -> None:
        self.data, self.sizes = data, dict[int, int]()

    def are_sound(self, references: memoryview) -> bool:
        for length, address, _ in STRING.iter_unpack(references):
            if address and address not in self.sizes:
                self.sizes[address] = _heap_size(self.data[address:])
            if address and length >= self.sizes[address]:
                return False
        return True


def _heap_size(data: memoryview) -> int:
    """The size of the global heap at the start of `data`, or 0 unless its objects fill it exactly."""
    size, position = _HEAP_ENTRY.unpack_from(data)[1], _HEAP_ENTRY.size
    while position + _HEAP_ENTRY.size <= size <= len(data):
        number, length = _HEAP_ENTRY.unpack_from(data, position)
        if number == 0:  # The free space, which comes last.
            return size if position + length == size else 0
        position += _HEAP_ENTRY.size + -(-length // 8) * 8
    return size if position <= size <= len(data) else 0
