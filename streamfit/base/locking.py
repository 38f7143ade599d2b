"""Mutual exclusion between the threads that call one model.

A public method holds the model's lock, unless it is marked `lock_free`. Such a method passes one
sample to `run_sample`, or a few rows to `run_short_block`. Both hold the GIL throughout, and return
`None` while another thread has the lock. The method then repeats the work under the lock.

The lock is an attribute of the state, so it is never copied or pickled.
"""

import functools
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

from streamfit.runtime.layout import Layout


def lock_free[Method: Callable[..., Any]](method: Method) -> Method:
    """Exempt a method that reads `_state` before `_features`, and only calls those drivers."""
    vars(method)["handles_locking"] = True
    return method


def locked[Method: Callable[..., Any]](method: Method) -> Method:
    """Make a method of a model wait for the model's lock, which is reentrant."""

    @functools.wraps(method)
    def call_with_lock(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            state = self._state
        except AttributeError:
            # The constructor is still running.
            state = None
        if state is None:
            return method(self, *args, **kwargs)
        with state.thread_lock or _create_lock(state):
            owners = self._state.lock_owners
            depth = len(owners)
            try:
                owners.append(threading.get_ident())
                return method(self, *args, **kwargs)
            finally:
                del self._state.lock_owners[depth:]

    return cast(Method, lock_free(call_with_lock))


def _create_lock(state: Layout) -> Any:
    vars(state).setdefault("lock_owners", [])
    return vars(state).setdefault("thread_lock", threading.RLock())


def transfer_lock(old: Layout | None, new: Layout) -> None:
    """Give a model's new state the lock. The old state stays locked, so no sample can go to it."""
    if old is not None and old is not new and old.thread_lock:
        new.lock_owners, new.thread_lock = old.lock_owners.copy(), old.thread_lock


def lock_public_members(cls: type) -> None:
    """Apply `locked` to the public methods and properties that `cls` itself defines."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_"):
            continue
        if isinstance(member, FunctionType) and not hasattr(member, "handles_locking"):
            setattr(cls, name, locked(member))
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(locked(member.fget)))
