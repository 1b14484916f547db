"""Where a shift's images lie among the signatures, and when one cluster is really two."""

from dataclasses import dataclass, replace

import numpy as np

from mixttt_pl.methods.auto import constants


@dataclass(frozen=True)
class Cluster:
    """A Student's t distribution fitted to the latest `members`, which are N x D signatures.

    Args:
        whitener: D x D; maps an offset from the `centre` to independent values of variance 1.
        log_volume: Half the log determinant of the covariance.
        unfitted: How many members have come since the fit.
    """

    members: np.ndarray
    centre: np.ndarray
    whitener: np.ndarray
    log_volume: float
    unfitted: int = 0

    @classmethod
    def of(cls, members: np.ndarray) -> "Cluster":
        """Few members say little of a covariance. So it shrinks to its diagonal, and that to the source's identity."""
        count, size = members.shape
        centre = members.mean(0)
        scatter = (members - centre).T @ (members - centre)
        variances = (scatter.diagonal() + constants.SOURCE_MEMBERS) / (count + constants.SOURCE_MEMBERS)
        covariance = (scatter + size * np.diag(variances)) / (count + size)
        root = np.linalg.cholesky(covariance + constants.RIDGE * np.eye(size))
        whitener = np.ascontiguousarray(np.linalg.inv(root).T)
        return cls(members[-constants.WINDOW :], centre, whitener, float(np.log(root.diagonal()).sum()))

    @property
    def stale(self) -> bool:
        return self.unfitted > len(self.members) / 4

    def with_members(self, signatures: np.ndarray) -> "Cluster":
        members = np.concatenate([self.members, signatures])[-constants.WINDOW :]
        return replace(self, members=members, unfitted=self.unfitted + len(signatures))

    def distances(self, signatures: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances per dimension: about 1 for a member."""
        whitened = (signatures - self.centre) @ self.whitener
        return np.einsum("ij,ij->i", whitened, whitened) / len(self.centre)

    def log_density(self, distances: np.ndarray) -> np.ndarray:
        """Up to a constant that all clusters share."""
        size, tails = len(self.centre), constants.TAILS
        return -self.log_volume - (tails + size) / 2 * np.log1p(distances * size / tails)


def split(members: np.ndarray) -> list[np.ndarray]:
    """The members in as many parts as have a clear gap between them, the largest first."""
    if len(members) < 2 * constants.SMALLEST_PART:
        return [members]
    centred = members - members.mean(0)
    widest = np.linalg.eigh(centred.T @ centred)[1].T[-3:]
    bimodality, second = max((_two_means(centred, centred @ axis > 0) for axis in widest), key=lambda found: found[0])
    if bimodality < constants.BIMODAL + constants.BIMODAL_BY_CHANCE / len(members) ** 0.5:
        return [members]
    return sorted([*split(members[second]), *split(members[~second])], key=len, reverse=True)


def _two_means(points: np.ndarray, second: np.ndarray) -> tuple[float, np.ndarray]:
    """Refines a cut in two. Gives the share of the variance along the line between the halves that the cut explains."""
    for _ in range(6):
        if not 0 < second.sum() < len(second):
            return 0.0, second
        low, high = points[~second].mean(0), points[second].mean(0)
        places = points @ (high - low)
        second = places > (low + high) @ (high - low) / 2
    if (
        min(second.sum(), (~second).sum()) < constants.SMALLEST_PART
        or np.square(high - low).mean() < constants.SEPARATION
    ):
        return 0.0, second
    between = (places[second].mean() - places[~second].mean()) ** 2 / 4
    return between / (between + (places[second].var() + places[~second].var()) / 2), second
