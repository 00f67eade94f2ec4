"""The back posts of a chair, which are legs below its seat and part of its backrest above.

The head learnt from labels that follow shells, so it gives such a post to one part, or half to each.
"""

from typing import NamedTuple

import numpy as np

from plotllm.geometry.search import PointIndex
from plotllm.parts.finder import INSIDE

SEATING = ("seat", "leg", "backrest")
RISE = 0.15  # how far a post must reach to each side of the seat, on an object of radius one
IN_LINE = 0.12  # how far from the backrest its posts may be, seen from above


class Posts(NamedTuple):
    leg: np.ndarray  # bool (N,)
    backrest: np.ndarray

    @classmethod
    def of(
        cls, xyz: np.ndarray, shells: np.ndarray, seat: np.ndarray, leg: np.ndarray, backrest: np.ndarray
    ) -> "Posts":
        """The last three are the masks that the head gives."""
        lower, upper = np.zeros((2, len(xyz)), bool)
        if not (seat.any() and leg.any() and backrest.any()):
            return cls(lower, upper)
        heights, plan = xyz[:, 2] - xyz[seat, 2].mean(), xyz * [1, 1, 0]
        for shell in np.intersect1d(shells[leg & (heights < -RISE)], shells[heights > RISE]):
            below, above = (shells == shell) & (heights < 0), (shells == shell) & (heights >= 0)
            if leg[below].mean() > INSIDE and not seat[shells == shell].any():
                lower |= below
                upper |= above
        upper[upper] = PointIndex(plan[backrest]).nearest(plan[upper], 1)[1][:, 0] < IN_LINE**2
        return cls(lower & upper.any(), upper)

    def corrected(self, name: str, scores: np.ndarray) -> np.ndarray:
        if name not in self._fields:
            return scores
        return np.where(getattr(self, name), np.float32(1), scores * ~(self.leg | self.backrest))
