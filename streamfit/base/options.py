"""Changes to the options of an existing model: each one takes effect, or is refused."""

import copy
import functools
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streamfit.checkpoint.protocol import Storable
from streamfit.registry import get_option


class Configurable(base.Base, Storable):
    """A model whose state is built from its constructor's options.

    Assignment, `mutate` and `clone(include_attributes=True)` all go through `mutate`. An untrained
    model accepts any valid value, and a trained one only for its `_mutable_options`.
    """

    _mutable_options: ClassVar[frozenset[str]] = frozenset()
    # Set on the copy of a model that is another model's option: "ARX" for `ARX(model=...)`.
    _owner_name: str | None = None

    def reset(self) -> None:
        """Discard the fitted state, and keep the options."""
        raise NotImplementedError

    def _is_trained(self) -> bool:
        raise NotImplementedError

    def _adapt_state(self, candidate: Self) -> bool:
        """Make the trained state follow the options of `candidate`, or return False unchanged."""
        return True

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(self._mutable_options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name not in _get_option_names(type(self)):
            super().__setattr__(name, value)
        elif self._is_constructed():
            self._set_options({name: value})
        else:
            super().__setattr__(name, self._copy_nested_model(value))

    def _is_constructed(self) -> bool:
        return self._state_attributes <= vars(self).keys()

    def _copy_nested_model(self, value: Any) -> Any:
        """Return an option's value, or for a model a copy whose options cannot be changed."""
        if not isinstance(value, Configurable):
            return value
        nested = value.clone()
        nested._owner_name = type(self).__name__
        return nested

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        """Change options in place. Raise `ValueError`, with no effect, if one cannot be applied.

        The options of a nested model are given as a dict: `{"model": {"memory": 50}}`.
        """
        options, subclass_options = {}, {}
        for name, value in new_attrs.items():
            if name not in _get_option_names(type(self)):
                if name not in self._mutable_attributes:
                    raise ValueError(f"{name!r} is not a mutable option of {type(self).__name__}")
                subclass_options[name] = value
                continue
            nested = get_option(self, name)
            is_nested_update = isinstance(nested, Configurable) and isinstance(value, dict)
            options[name] = nested.clone(value) if is_nested_update else value
        self._set_options(options)
        super().mutate(subclass_options)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return an untrained copy, or with `include_attributes` a trained copy that is mutated."""
        if not include_attributes:
            return super().clone(new_params)
        duplicate, options = copy.deepcopy(self), {}
        vars(duplicate).pop("_owner_name", None)
        untrained = super().clone(new_params)
        for name in new_params or ():
            if name in _get_option_names(type(self)):
                options[name] = get_option(untrained, name)
            else:
                setattr(duplicate, name, get_option(untrained, name))
        duplicate._set_options(options)
        return duplicate

    def _set_options(self, options: dict[str, Any]) -> None:
        changes = {
            name: value
            for name, value in options.items()
            if not are_options_equal(value, get_option(self, name))
        }
        if not changes:
            return
        if self._owner_name is not None:
            raise ValueError(
                f"this {type(self).__name__} is an option of {self._owner_name}: change "
                f"{min(changes)} with the owner's mutate({{'model': {{{min(changes)!r}: ...}}}})"
            )
        candidate, is_trained = self._create_candidate(changes), self._is_trained()
        if is_trained and not (self._are_mutable(candidate) and self._adapt_state(candidate)):
            descriptions = (
                f"{name} from {_describe_value(get_option(self, name))} to {_describe_value(value)}"
                for name, value in changes.items()
            )
            raise ValueError(
                f"a trained {type(self).__name__} cannot change {' and '.join(descriptions)}: "
                "call reset() first, or create a new model with clone(new_params)"
            )
        vars(self).update({name: get_option(candidate, name) for name in changes})
        if not is_trained:
            self.reset()

    def _create_candidate(self, changes: dict[str, Any]) -> Self:
        """Return an untrained model with these changes. Its constructor validates them."""
        candidate = object.__new__(type(self))
        vars(candidate).update(vars(self))
        for name in self._state_attributes:
            delattr(candidate, name)
        options = {name: get_option(self, name) for name in _get_option_names(type(self))}
        _get_library_constructor(type(self))(candidate, **options | changes)
        return candidate

    def _are_mutable(self, other: Any) -> bool:
        """Return whether `other` differs only in mutable options, at every level of nesting."""
        if type(other) is not type(self):
            return False
        for name in _get_option_names(type(self)) - self._mutable_options:
            old, new = get_option(self, name), get_option(other, name)
            is_nested = isinstance(old, Configurable)
            if not (old._are_mutable(new) if is_nested else are_options_equal(old, new)):
                return False
        return True


def _get_library_constructor(cls: type) -> Any:
    """Return the first `__init__` that streamfit defines. A user's subclass owns its options."""
    constructors = (vars(parent).get("__init__") for parent in cls.__mro__)
    return next(
        (f for f in constructors if str(getattr(f, "__module__", "")).startswith("streamfit.")),
        lambda self: None,
    )


@functools.cache
def _get_option_names(cls: type) -> frozenset[str]:
    return frozenset(inspect.signature(_get_library_constructor(cls)).parameters) - {"self"}


def _describe_value(value: Any) -> str:
    return f"{' '.join(repr(value).split()):.120}"


def are_options_equal(first: Any, second: Any) -> bool:
    """Return whether two options are equal, treating lists, tuples and arrays alike."""
    if isinstance(first, base.Base) and type(first) is type(second):
        return are_options_equal(first._get_params(), second._get_params())
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(
            are_options_equal(first[key], second[key]) for key in first
        )
    if all(isinstance(option, list | tuple | np.ndarray) for option in (first, second)):
        return len(first) == len(second) and all(map(are_options_equal, first, second, strict=True))
    return bool(np.array_equal(first, second))
