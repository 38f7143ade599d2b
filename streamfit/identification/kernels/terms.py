"""Evaluation of the monomials of a polynomial, with one multiplication for each."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from streamfit.runtime.layout import Layout, Vector, stored


class PolynomialTerms(Layout, schema_name="polynomial_terms"):
    """Term t is term `parents[t]` times variable `variables[t]`. A parent of -1 denotes 1."""

    parents: Vector = stored(
        "parents", from_options=True, valid=lambda self: range(-1, len(self.parents))
    )
    variables: Vector = stored(
        "variables",
        from_options=True,
        valid=lambda self: range(int(self.variables.max(initial=0)) + 1),
    )
    is_linear: bool = stored(
        "is_linear", from_options=True, valid=lambda self: range(self.is_linear, self.is_linear + 1)
    )

    @classmethod
    def create(cls, products: Sequence[tuple[int, ...]]) -> Self:
        """Each product is a tuple of variable indices, and must come after its `product[:-1]`."""
        indices = {product: index for index, product in enumerate(products)}
        return cls(
            parents=np.array([indices.get(product[:-1], -1) for product in products]),
            variables=np.array([product[-1] for product in products]),
            is_linear=all(product == (index,) for product, index in indices.items()),
        )

    def compute_products(self, values: Vector, term_values: Vector) -> Vector:
        """Return the terms of `values`, written to `term_values`, or `values` itself if linear."""
        if self.is_linear:
            return values
        parents, variables = self.parents, self.variables
        for term in range(len(parents)):
            parent = int(parents[term])
            term_values[term] = values[int(variables[term])] * (
                term_values[parent] if parent >= 0 else 1.0
            )
        return term_values
