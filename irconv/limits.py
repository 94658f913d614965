"""The limits that every format shares. Each is far above what real models need."""

from __future__ import annotations

from irconv.errors import InputError

MAX_NODES = 1_000_000
MAX_UNROLLED = 10_000
MAX_ARRAYS = 100_000
MAX_NAME_LENGTH = 1024
MAX_RANK = 32
MAX_DEPTH = 32
MAX_ITEMS = 2_000_000
MAX_GROWTH = 1 << 20
"""A constant that would have this many more elements than its sources stays a computation."""
ALWAYS_ALLOWED_BYTES = 256 << 20
MAX_RATIO = 50  # trained weights shrink by a tenth, and heavily pruned ones to a tenth


class LimitError(InputError):
    """A file asks for more time or memory than any model does."""

    @classmethod
    def past(cls, limit: str, excess: str) -> LimitError:
        """`limit` is the name that docs/limits.md gives it."""
        return cls(f"Past the limit on {limit}: {excess}.")


def check_expansion(plain_bytes: int, file_bytes: int) -> None:
    """Refuse to make more of a file than one of that size can honestly hold."""
    if plain_bytes > (most := max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * file_bytes)):
        excess = f"{file_bytes:,} bytes would unpack to over {most:,}"
        raise LimitError.past("unpacked size", excess)


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise LimitError.past("nodes", f"the graph would have over {MAX_NODES:,}")


def check_arrays(count: int) -> None:
    if count > MAX_ARRAYS:
        raise LimitError.past("arrays", f"it holds over {MAX_ARRAYS:,}")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError.past("nesting", f"it nests over {MAX_DEPTH} deep")
