"""The command as a process: its log, its signals and its exit status."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from scalable_pot._cli.signals import Terminated, terminate_like_ctrl_c
from scalable_pot._errors import InputError, RunError, redact

log = logging.getLogger("scalable_pot")

_FAILED, _BAD_INPUT, _SIGNALLED = 1, 2, 128


class Commands(click.Group):
    """A group whose commands end any expected failure with one line and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _log_to_stderr(), terminate_like_ctrl_c():
                return super().invoke(ctx)
        except click.UsageError as error:
            _fail(error.format_message(), _BAD_INPUT)
        except InputError as error:
            _fail(error, _BAD_INPUT)
        except (RunError, OSError) as error:
            _fail(error, _FAILED)
        except _s3_errors() as error:
            _fail(f"cannot use S3: {error}", _FAILED)
        except MemoryError as error:
            _fail(f"out of memory. {error}", _FAILED)
        except KeyboardInterrupt as interrupt:
            number = signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT
            _fail("interrupted; run the same command again to resume", _SIGNALLED + number)


def _s3_errors() -> tuple[type[Exception], ...]:
    """s3fs passes on a missing credential or a dead endpoint as it is, not as an OSError."""
    errors = sys.modules.get("botocore.exceptions")
    return () if errors is None else (errors.BotoCoreError,)


def _fail(message: object, status: int) -> NoReturn:
    click.echo(f"Error: {' '.join(_for_the_command(redact(str(message))).splitlines())}", err=True)
    sys.exit(status)


def _for_the_command(message: str) -> str:
    """The library names its Python arguments, where the command's user needs the flags."""
    if "scalable_pot._data.tables" not in sys.modules:  # then no message is the library's
        return message
    from scalable_pot._data.tables import as_flags

    return as_flags(message)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up for each line, since progress bars swap the stream to stay below the text.
        stream = sys.stderr
        clock = "" if stream.isatty() else f"{logging.Formatter().formatTime(record, '%F %T')} "
        level = "Warning: " if record.levelno >= logging.WARNING else ""
        print(f"{clock}{level}{_for_the_command(record.getMessage())}", file=stream, flush=True)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    handler, level = _StderrHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
