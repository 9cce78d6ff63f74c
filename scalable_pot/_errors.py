"""What users are told: errors, warnings and the log. None of them shows a URL's secrets."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

_HIDDEN = "***"
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"(://[^\s/:@]*:)(?!\d+/)\S+(?=@)",  # a password, as opposed to a port
        r"(/[^\s/:@]+:)[^\s/@]+(?=@)",  # the same in a path whose protocol has been stripped
        r"(\bhttps?://)[^\s/:@]+(?=@)",  # a token in the place of a user's name
        r"(://[^\s?]*\?)[^\s=/]+=\S*[^\s,;:.'\")]",  # a query, which may hold a signature
    )
]


def redact(text: str) -> str:
    """The text without the passwords, tokens and queries of any URLs in it."""
    for secret in _SECRETS:
        text = secret.sub(rf"\g<1>{_HIDDEN}", text)
    return text


def is_redacted(text: str) -> bool:
    return _HIDDEN in text


@contextmanager
def causes_redacted() -> Iterator[None]:
    """A traceback prints an error's causes too, so drop them where one would show a secret."""
    try:
        yield
    except _RedactedError as error:
        cause: BaseException | None = error
        while cause is not None and redact(str(cause)) == str(cause):
            cause = cause.__cause__ or cause.__context__
        if cause is not None:
            raise error from None
        raise


class _RedactedError(Exception):
    def __init__(self, *arguments: object) -> None:
        super().__init__(*(redact(each) if isinstance(each, str) else each for each in arguments))


class InputError(_RedactedError, ValueError):
    """The data, a setting or a stored result is not usable. The message names the cause."""


class RunError(_RedactedError, RuntimeError):
    """The input is fine, but the cluster or the disk kept the run from finishing."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance. Its plan is feasible and its gap is true."""


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), ()
    return True


# A filter does not see the records of a logger's children, so the package has only this one.
log = logging.getLogger("scalable_pot")
log.addFilter(_redact_record)
