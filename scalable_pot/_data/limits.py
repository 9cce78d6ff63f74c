"""The sizes past which a job is refused at once. Each is well above real use."""

from scalable_pot._errors import InputError

MAX_POSITIVES = 1_000_000
MAX_COLUMNS = 100_000
MAX_SPARSE_COLUMNS = 2**24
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
