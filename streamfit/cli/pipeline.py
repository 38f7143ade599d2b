"""The steps that every command shares: from its options to a job, an input and a restart plan."""

import contextlib
import dataclasses
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import streamfit
from streamfit.cli import restart, state
from streamfit.cli.columns import resolve_roles
from streamfit.cli.errors import InputError, format_option
from streamfit.cli.io.formats import get_extension
from streamfit.cli.io.opening import open_table
from streamfit.cli.job import Job
from streamfit.cli.loop import RunLoop
from streamfit.cli.options import IOOptions
from streamfit.cli.output import OutputFile
from streamfit.cli.paths import check_paths
from streamfit.cli.restart import Blocks, RestartPlan, RunRecord
from streamfit.cli.terminal import compile_model
from streamfit.cli.types import BlockReader, Roles

# Its second argument is the columns that the user named, which identify the header row.
type ReaderFactory = Callable[[IOOptions, Sequence[str]], BlockReader]

# The fields of `IOOptions` that do not affect the rows of the output.
_UNRECORDED_OPTIONS = (
    "file",
    "output",
    "json",
    "quiet",
    "plot",
    "state",
    "save_every",
    "start_row",
    "max_features",
)


def run_job(
    job_class: type[Job],
    parameters: dict[str, Any],
    *,
    open_reader: ReaderFactory = open_table,
    other_inputs: Sequence[Path] = (),
    default_roles: Roles | None = None,
    **job_options: Any,
) -> None:
    """Run a command. `parameters` has all its options, with `None` for those that are omitted."""
    options = IOOptions.pop_from(parameters)
    ignored_columns = parameters.pop("ignore") or []
    model_options = {name: value for name, value in parameters.items() if value is not None}
    roles = {r: model_options.pop(r) for r in job_class.role_names if r in model_options}
    check_paths(options, other_inputs)
    with state.lock_state(options.state), contextlib.ExitStack() as stack:
        saved = state.load_state(job_class, options.state, model_options)
        roles = (default_roles or {}) | (saved.roles if saved else {}) | roles
        for role in job_class.required_roles:
            if not roles.get(role):
                raise click.UsageError(f"Missing option '{format_option(role)}'.")
        model = saved.model if saved else job_class.create_model(**model_options)
        if roles.get("by") and not saved:
            model = streamfit.Fleet(model)
        if saved:
            missing = tuple(dict.fromkeys([*saved.missing, *options.missing]))
            options = dataclasses.replace(options, missing=missing)
        if job_class.default_role not in roles and not ignored_columns:
            max_features = _get_estimator(model).max_features
            options = dataclasses.replace(options, max_features=max_features)
        named_columns = [name for names in roles.values() for name in names]

        def open_input(options: IOOptions) -> BlockReader:
            return stack.enter_context(contextlib.closing(open_reader(options, named_columns)))

        reader = open_input(options)
        roles = resolve_roles(job_class, roles, ignored_columns, reader, _get_estimator(model))
        if saved:
            roles = state.reconcile_roles(options.state, saved, roles, job_class.default_role)
        _check_feature_count(model, roles, job_class.default_role)
        job = job_class(model, roles, saved.metadata if saved else {}, **job_options)
        _start_run(job, job_options, saved, options, reader, open_input)


def _get_estimator(model: Any) -> Any:
    return model.model if isinstance(model, streamfit.Fleet) else model


def _check_feature_count(model: Any, roles: Roles, role: str) -> None:
    estimator = _get_estimator(model)
    if len(roles[role]) > estimator.max_features:
        raise InputError(
            f"{type(estimator).__name__} takes at most {estimator.max_features:,} features, "
            f"not {len(roles[role]):,}: give {format_option(role)}"
        )


def _start_run(
    job: Job,
    job_options: dict[str, Any],
    saved: state.SavedState | None,
    options: IOOptions,
    reader: BlockReader,
    open_input: Callable[[IOOptions], BlockReader],
) -> None:
    """Plan the restart, and run the job. `reader` has been opened, but has yielded no block."""
    selection, output = job.get_column_selection(), OutputFile(options.output)
    options_checksum = _compute_options_checksum(options, job_options)
    plan, blocks = RestartPlan(), reader.read_blocks(selection)
    if saved and saved.run and reader.is_live:
        plan, blocks = restart.plan_pipe_run(saved.run, options, output, blocks)
    elif saved and saved.run:
        plan = restart.plan_file_run(
            saved.run,
            options,
            options_checksum,
            output,
            lambda o: open_input(o).read_blocks(selection),
        )
    elif saved and options.start_row > 1 and output.has_content():
        restart.raise_overwrite_error(output)
    if (record := plan.repeated_run) is None:
        start_state = state.encode_start_state(job.model, job.metadata) if options.state else ""
        record = RunRecord(options.start_row, start_state, options_checksum)
    elif record.start_row != options.start_row:
        options = dataclasses.replace(options, start_row=record.start_row)
        reader = open_input(options)
        blocks = reader.read_blocks(selection)
    if plan.is_replay:
        model, metadata = state.decode_start_state(record.start_state)
        job = type(job)(model, job.roles, metadata, **job_options)
    record = record._replace(options_checksum=options_checksum)
    loop = RunLoop(job, reader, options, output, plan, record)
    compile_model(job.model)

    def read_first_pass() -> Blocks:
        # A result that depends on later rows cannot be continued.
        loop.needs_all_rows = True
        yield from open_input(options).read_blocks(selection)

    if not reader.is_live:
        job.run_first_pass(read_first_pass())
    loop.run_to_end(blocks)


def _compute_options_checksum(options: IOOptions, job_options: dict[str, Any]) -> int:
    values = {k: v for k, v in vars(options).items() if k not in _UNRECORDED_OPTIONS}
    return zlib.crc32(ascii([values, get_extension(options.output), job_options]).encode())
