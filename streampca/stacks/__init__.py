"""Writing one array on a grid, of any size, in a format that other programs open."""

from streampca.stacks.names import named
from streampca.stacks.order import WRITING_BYTES, row_order
from streampca.stacks.writer import SUFFIXES, write_stack

__all__ = ["SUFFIXES", "WRITING_BYTES", "named", "row_order", "write_stack"]
