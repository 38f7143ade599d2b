"""Loops over vectors. They compile many times faster than NumPy's array expressions."""

import numpy as np

from streamfit.runtime.jit import disjoint_kernel, kernel
from streamfit.runtime.layout import Matrix, Vector


@kernel
def dot(a: Vector, b: Vector, n: int) -> float:
    total = 0.0
    for j in range(n):
        total += a[j] * b[j]
    return total


@kernel
def weighted_dot(a: Vector, b: Vector, weights: Vector, n: int) -> float:
    total = 0.0
    for j in range(n):
        total += a[j] * b[j] * weights[j]
    return total


@disjoint_kernel
def add_multiple(target: Vector, factor: float, source: Vector, n: int) -> None:
    for j in range(n):
        target[j] += factor * source[j]


@kernel
def scale_vector(target: Vector, factor: float, n: int) -> None:
    for j in range(n):
        target[j] *= factor


@kernel
def copy_into(target: Vector, source: Vector, n: int) -> None:
    for j in range(n):
        target[j] = source[j]


@kernel
def fill_vector(target: Vector, value: float) -> None:
    for j in range(len(target)):
        target[j] = value


@kernel
def compute_sum(values: Vector) -> float:
    result = 0.0
    for j in range(len(values)):
        result += values[j]
    return result


@kernel
def create_filled(n: int, value: float) -> Vector:
    vector = np.empty(n)
    fill_vector(vector, value)
    return vector


@kernel
def copy_vector(source: Vector) -> Vector:
    vector = np.empty(len(source))
    copy_into(vector, source, len(source))
    return vector


@kernel
def multiply_vectors(a: Vector, b: Vector) -> Vector:
    product = np.empty(len(a))
    for j in range(len(a)):
        product[j] = a[j] * b[j]
    return product


@kernel
def allocate_matrix(row_count: int, column_count: int) -> Matrix:
    """Return an uninitialized matrix."""
    return np.empty((row_count, column_count))
