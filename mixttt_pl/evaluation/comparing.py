"""Which images also go through the unadapted model."""

import numpy as np

FEWEST_COMPARED = 1000
UNCOMPARED = -1
"""The source prediction of an image that the unadapted model did not see."""


def compared_sample(count: int, seed: int) -> np.ndarray:
    """A mask over `count` positions: a simple random sample of a tenth of them, and of at least 1,000."""
    # RandomState gives the same numbers in every release of NumPy, so a resumed run keeps its sample.
    return np.random.RandomState([seed, 0]).permutation(count) < max(FEWEST_COMPARED, count // 10)
