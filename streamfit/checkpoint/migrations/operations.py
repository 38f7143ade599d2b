"""The operations that a migration applies to saved arrays."""

from typing import Any

from numpy.typing import NDArray

from streamfit.runtime.serialization import Arrays


class RecordEditor:
    """Edits in place the saved arrays whose keys start with `prefix`.

    A `path` is relative to `prefix`, and names one array or all arrays of a component. A path
    that matches nothing raises `KeyError`. The first axis of each array runs over the states, and
    each enclosing list adds an axis, so index the values of a field as `array[..., index]`.
    """

    def __init__(self, saved: Arrays, untrained: Arrays, prefix: str = "") -> None:
        self._saved, self._untrained, self._prefix = saved, untrained, prefix

    def __getitem__(self, path: str) -> NDArray[Any]:
        return self._saved[self._prefix + path]

    def __setitem__(self, path: str, values: NDArray[Any]) -> None:
        self._saved[self._prefix + path] = values

    def select(self, path: str) -> RecordEditor:
        """Return the editor of a component, so that one function can upgrade it in any state."""
        return RecordEditor(self._saved, self._untrained, f"{self._prefix}{path}.")

    def is_expected(self, path: str) -> bool:
        """Return whether the current state has arrays at this path."""
        return any(f"{key}.".startswith(f"{self._prefix}{path}.") for key in self._untrained)

    def rename(self, old_path: str, new_path: str) -> None:
        """Move arrays to keys that are not in use."""
        moved = {key: self._saved.pop(key) for key in self._find_keys(self._saved, old_path)}
        for key, values in moved.items():
            suffix = key.removeprefix(self._prefix + old_path)
            self._insert(self._prefix + new_path + suffix, values)

    def drop(self, path: str) -> None:
        for key in self._find_keys(self._saved, path):
            del self._saved[key]

    def add(self, path: str) -> None:
        """Insert new arrays, with their untrained values."""
        for key in self._find_keys(self._untrained, path):
            self._insert(key, self._untrained[key].copy())

    def reset(self, path: str) -> None:
        """Replace saved arrays by the untrained ones, whose keys and shapes can differ."""
        self.drop(path)
        self.add(path)

    def resize(self, path: str) -> None:
        """Truncate each axis to its untrained length, or extend it with the untrained values."""
        for key in self._find_keys(self._saved, path):
            saved, resized = self._saved[key], self._untrained[key].copy()
            overlap = tuple(map(slice, map(min, saved.shape, resized.shape, strict=True)))
            resized[overlap] = saved[overlap]
            self._saved[key] = resized

    def _insert(self, key: str, values: NDArray[Any]) -> None:
        if key in self._saved:
            raise KeyError(f"the array {key!r} already exists")
        self._saved[key] = values

    def _find_keys(self, arrays: Arrays, path: str) -> list[str]:
        full_path = self._prefix + path
        if keys := [key for key in arrays if f"{key}.".startswith(f"{full_path}.")]:
            return keys
        raise KeyError(f"no array matches the path {full_path!r}")
