"""The sizes past which a job is refused at once. Each is well above real use."""

from scalable_pot._errors import InputError

MAX_POSITIVES = 1_000_000
MAX_COLUMNS = 100_000
MAX_SPARSE_COLUMNS = 2**24
MAX_SPARSE_ROWS = 250_000_000  # A sparse matrix is held whole, with an index entry for each row.
MAX_LINE_LENGTH = 16_000_000  # Characters: 160 for each of MAX_COLUMNS cells.


def check_limits(*, positives: int = 0, columns: int = 0, is_sparse: bool = False) -> None:
    """Refuse more known positives, or more feature columns, than the solvers are built for."""
    if positives > MAX_POSITIVES:
        raise InputError(
            f"there are {positives:,} known positives and the limit is {MAX_POSITIVES:,}; "
            "use a random sample of them"
        )
    if columns > (most := MAX_SPARSE_COLUMNS if is_sparse else MAX_COLUMNS):
        raise InputError(
            f"there are {columns:,} feature columns and the limit is {most:,}; "
            "choose some of them, or reduce their dimension first"
        )


def check_sparse_shape(name: str, shape: tuple[int, ...]) -> None:
    """A few bytes can claim any shape, and reading them then takes memory for every row."""
    if max(shape, default=0) > MAX_SPARSE_ROWS:
        raise InputError(
            f"{name} is a sparse matrix of shape {shape}, and the limit is {MAX_SPARSE_ROWS:,} "
            "rows or columns; use a part of it"
        )
