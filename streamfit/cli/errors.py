"""Conversion of every error that a user can cause to one line on standard error."""

import contextlib
import csv
import importlib.util
import os
import sys
from collections.abc import Iterator

import click

# The library raises these for invalid options and invalid checkpoints.
_LIBRARY_ERRORS = (ImportError, MemoryError, TypeError, ValueError, csv.Error)


class InputError(click.ClickException):
    """Invalid input or options (exit status 1). The message names the cause and the remedy."""

    def format_message(self) -> str:
        return " ".join(self.message.splitlines())


class _UsageError(InputError):
    """A `click.UsageError` without the usage text."""

    exit_code = 2


def format_option(parameter_name: str) -> str:
    return "--" + parameter_name.replace("_", "-")


def require_extra(module_name: str, extra: str, action: str) -> None:
    if importlib.util.find_spec(module_name) is None:
        raise InputError(f'{action} needs {module_name}: pip install "streamfit[{extra}]"')


def discard_standard_output() -> None:
    """After a broken pipe, keep Python's flush at exit from raising again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def convert_errors() -> Iterator[None]:
    """Re-raise user errors as `InputError`, and exit with status 0 on a broken pipe."""
    try:
        yield
    except click.UsageError as error:
        raise _UsageError(error.format_message()) from None
    except BrokenPipeError:
        discard_standard_output()
        raise click.exceptions.Exit(0) from None
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        raise InputError(f"{prefix}{error.strerror or error}") from None
    except _LIBRARY_ERRORS as error:
        raise InputError(str(error) or type(error).__name__) from error
