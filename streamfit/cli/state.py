"""The `--state` checkpoint: locking it, loading it, checking options against it, and saving it.

Its note is {"command": name, "columns": roles, "memo": `Job.metadata`, "missing": the values of
`--missing`, "run": a `RunRecord`}. These keys are permanent. Release 0.1.0 wrote the first three.
"""

import base64
import contextlib
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

lazy import filelock

import streamfit
from streamfit import checkpoint, registry
from streamfit.cli.errors import InputError, format_option
from streamfit.cli.job import Job
from streamfit.cli.regressors import get_model_options
from streamfit.cli.restart import RunRecord
from streamfit.cli.types import Roles


class SavedState(NamedTuple):
    model: Any
    # `roles` and `metadata` are empty if the model was saved from Python.
    roles: Roles
    metadata: dict[str, Any]
    missing: Sequence[str] = ()
    run: RunRecord | None = None


@contextlib.contextmanager
def lock_state(path: Path | None) -> Iterator[None]:
    """Exclude other runs. The operating system releases the lock when a process dies."""
    with contextlib.ExitStack() as stack:
        if path is not None:
            target = path.resolve()
            try:
                stack.enter_context(
                    filelock.FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
                )
            except filelock.Timeout:
                raise InputError(
                    f"--state {path} is locked by another run: wait for it, or give another file"
                ) from None
        yield


def load_state(
    job_class: type[Job], path: Path | None, model_options: dict[str, Any]
) -> SavedState | None:
    """Load the checkpoint if it exists. Reject another command's model and conflicting options."""
    if path is None or not path.exists():
        return None
    model, note = checkpoint.load(path), checkpoint.read_note(path)
    estimator = model.model if isinstance(model, streamfit.Fleet) else model
    class_name, command = type(estimator).__name__, job_class.command
    entry = registry.find_entry(class_name)
    if entry is None or command not in entry.commands:
        raise InputError(f"{path} holds a {class_name}, which {command} cannot resume")
    saved_options = get_model_options(estimator, job_class.default_regressor)
    for name, value in model_options.items():
        _check_option(
            path, name, value, saved_options.get(name, job_class.implied_options.get(name))
        )
    if not (isinstance(note, dict) and note.get("command") == command):
        return SavedState(model, {}, {})
    run = RunRecord.from_json(note["run"]) if "run" in note else None
    return SavedState(model, note["columns"], note["memo"], note.get("missing", ()), run)


def reconcile_roles(path: Path | None, saved: SavedState, roles: Roles, default_role: str) -> Roles:
    """Return `roles` in the saved column order. Reject columns that differ from the saved ones."""
    if saved.roles:
        for role, names in roles.items():
            _check_option(path, role, sorted(names), sorted(saved.roles.get(role, [])))
        return saved.roles
    model, is_fleet = saved.model, bool(roles.get("by"))
    if isinstance(model, streamfit.Fleet) != is_fleet:
        raise InputError(f"--by must be given if, and only if, {path} holds a fleet")
    estimator = next(map(model.__getitem__, model), None) if is_fleet else model
    if estimator is None or not estimator._features.names:
        return roles
    saved_columns = list(getattr(estimator, "inputs", estimator._features.names))
    _check_option(path, default_role, sorted(roles[default_role]), sorted(saved_columns, key=str))
    return roles | {default_role: saved_columns}


def _check_option(path: Path | None, name: str, value: Any, saved_value: Any) -> None:
    if value == (list(saved_value) if isinstance(saved_value, tuple) else saved_value):
        return
    option = format_option(name)
    is_unset = saved_value in (None, [])
    saved_option = f"no {option}" if is_unset else f"{option} {_format_argument(saved_value)}"
    raise InputError(
        f"{option} {_format_argument(value)} contradicts {path}, which has {saved_option}: "
        "omit the option, or give a new --state"
    )


def _format_argument(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_format_argument, value))
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def save_state(path: Path, job: Job, missing: Sequence[str], run: RunRecord) -> None:
    note = {"command": job.command, "columns": job.roles, "memo": job.metadata}
    checkpoint.save(job.model, path, note | {"missing": missing, "run": run.to_json()})


def encode_start_state(model: Any, metadata: dict[str, Any]) -> str:
    """Return the value of `RunRecord.start_state`."""
    return base64.b64encode(zlib.compress(checkpoint.dumps(model, metadata), level=1)).decode()


def decode_start_state(text: str) -> tuple[Any, dict[str, Any]]:
    data = zlib.decompress(base64.b64decode(text))
    return checkpoint.loads(data), checkpoint.read_note(data)
