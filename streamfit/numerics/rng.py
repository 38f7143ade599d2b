"""A pseudorandom generator whose state is part of a model's state."""

from typing import Self

from streamfit.runtime.layout import Layout, stored

# Park, Miller and Stockmeyer's (1993) minimal standard generator. Its products fit in 64 bits.
_MODULUS = 2**31 - 1
_MULTIPLIER = 48271


class LehmerGenerator(Layout, schema_name="lehmer_generator"):
    value: int = stored("value", valid=lambda self: range(1, _MODULUS))

    @classmethod
    def create(cls, seed: int) -> Self:
        return cls(value=(seed + 1) * _MULTIPLIER**2 % (_MODULUS - 1) + 1)

    def draw_integer(self, n: int) -> int:
        """Return a uniform random integer in [0, `n`)."""
        self.value = self.value * _MULTIPLIER % _MODULUS
        return self.value * n // _MODULUS
