"""The block adjustment: every DSM's shift, level and tilt, from all of a place's links at once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from delemera.stack.links import Link, Ties
from delemera.stack.members import Offset
from delemera.stack.tiles import Groups

# By the numbers of a DSM and of the earlier one that it was measured against.
Links = dict[tuple[int, int], Link]

_ROUNDS = 12
# Of a shift, and of a level in metres with two tilts in m/km: the size that needs no evidence, and
# the largest.
_USUAL_SHIFT = 0.3
_WIDEST_SHIFT = 1000.0
_USUAL_PLANE = np.array([0.3, 2.0, 2.0])
_WIDEST_PLANE = np.array([1000.0, 30.0, 30.0])
_MOST_TIES_EACH = 256
# The share of a cell's noise that all cells of an overlap have in common, as fattened walls.
_SHARED_NOISE = 0.33
_MOST_DENSE_UNKNOWNS = 600
# A tie with less noise than this may owe that to smooth ground.
_SMOOTH_METRES = 0.17


@dataclass(frozen=True)
class _Equations:
    """For each: a few `terms` times the unknowns at `columns` give what was `measured`.

    `noise` is each one's standard error, and `shares` how much it counts.
    """

    columns: np.ndarray
    terms: np.ndarray
    measured: np.ndarray
    noise: np.ndarray
    shares: np.ndarray

    def solved(self, weights: np.ndarray, pulls: np.ndarray) -> np.ndarray:
        """By weighted least squares, with each unknown pulled towards 0."""
        count = len(pulls)
        weighted = self.terms * (weights * self.shares / self.noise**2)[:, None]
        sums = np.bincount(self.columns.ravel(), (weighted.T * self.measured).T.ravel(), count)
        products = (weighted[:, :, None] * self.terms[:, None]).ravel()
        cells = (count * self.columns[:, :, None] + self.columns[:, None]).ravel()
        if count <= _MOST_DENSE_UNKNOWNS:
            normal = np.bincount(cells, products, count**2).reshape(count, count)
            return np.linalg.solve(normal + np.diag(pulls), sums)
        # Importing these takes longer than registering a small stack.
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        matrix = sparse.csc_array((products, divmod(cells, count)), (count, count))
        return np.asarray(spsolve(matrix + sparse.diags(pulls, format="csc"), sums))

    def misses(self, unknowns: np.ndarray) -> np.ndarray:
        modelled = (self.terms * unknowns[self.columns]).sum(axis=1)
        return np.asarray((modelled - self.measured) / self.noise)

    def robust_solution(self, usual: np.ndarray, widest: np.ndarray) -> np.ndarray:
        """Solve for the unknowns, where some measurements are wild.

        Thin evidence leaves an unknown near 0, within its `usual` size. That keeps small errors
        from adding up along a chain. Clear evidence moves it any distance, as another datum needs.
        """
        unknowns = self.solved(np.ones(len(self.measured)), widest**-2.0)
        # Least absolute misses have one minimum, and so give Cauchy's weights a sound start.
        for _ in range(_ROUNDS):
            unknowns = self.solved(1 / np.hypot(1, self.misses(unknowns)), widest**-2.0)
        return self.refined(unknowns, usual)

    def refined(self, unknowns: np.ndarray, usual: np.ndarray) -> np.ndarray:
        for _ in range(_ROUNDS):
            weights = 1 / (1 + (self.misses(unknowns) / 2) ** 2)
            unknowns = self.solved(weights, 1 / (usual**2 + unknowns**2))
        return unknowns


def _shifts(links: Links, is_pinned: np.ndarray) -> np.ndarray:
    """Solve for each DSM's dx and dy, as an array of (dsm, 2)."""
    clear = {pair: link for pair, link in links.items() if link.shift}
    if not clear:
        return np.zeros((len(is_pinned), 2))
    columns = np.array(list(clear))
    terms = np.where(is_pinned[columns], 0.0, [1.0, -1.0])
    noise = np.array([link.doubt for link in clear.values()])
    sizes = np.full(len(is_pinned), _USUAL_SHIFT), np.full(len(is_pinned), _WIDEST_SHIFT)
    return np.column_stack(
        [
            _Equations(columns, terms, measured, noise, np.ones(len(clear))).robust_solution(*sizes)
            for measured in np.array([link.shift for link in clear.values()]).T
        ]
    )


def _shares(noise: np.ndarray, numbers: np.ndarray, shared_noise: np.ndarray) -> np.ndarray:
    """How much each tie counts. However many a link has, the noise that they share remains."""
    return np.asarray(1 / (1 + shared_noise**2 * np.bincount(numbers, noise**-2.0))[numbers])


def _planes(
    links: Links, centres: np.ndarray, votes: np.ndarray, reweighings: int = 3
) -> np.ndarray:
    """Solve for each DSM's level at its centre and its two tilts, as an array of (dsm, 3)."""
    tied = {
        pair: link.ties.chosen(link.ties.lot < _MOST_TIES_EACH / len(link.ties))
        for pair, link in links.items()
        if link.ties
    }
    if not tied:
        return np.zeros((len(votes), 3))
    ties = Ties.joined(list(tied.values()))
    numbers = np.repeat(np.arange(len(tied)), list(map(len, tied.values())))
    pairs = np.array(list(tied))[numbers]
    shared_noise = _SHARED_NOISE * np.array([np.median(own.noise) for own in tied.values()])
    equations = _Equations(
        (3 * pairs[:, :, None] + np.arange(3)).reshape(-1, 6),
        np.hstack([ties.terms(centres[pairs[:, 0]]), -ties.terms(centres[pairs[:, 1]])]),
        ties.rise,
        ties.noise,
        _shares(ties.noise, numbers, shared_noise),
    )
    # The more votes a DSM has, the less it gives way.
    usual = np.where(votes[:, None], _USUAL_PLANE / votes[:, None].clip(1), _WIDEST_PLANE).ravel()
    planes = equations.robust_solution(usual, np.tile(_WIDEST_PLANE, len(votes)))
    # Sand and water are smooth in every DSM, and so pass for exact. Their ties miss in all links.
    cells = np.unique(ties.cell, return_inverse=True)[1]
    for _ in range(reweighings):
        squares = np.square(equations.misses(planes) * equations.noise)
        unrest = (np.bincount(cells, squares) / np.bincount(cells))[cells]
        noise = np.maximum(ties.noise, 2 * unrest / ties.noise * (ties.noise < _SMOOTH_METRES))
        equations = replace(equations, noise=noise, shares=_shares(noise, numbers, shared_noise))
        planes = equations.refined(planes, usual)
    return planes.reshape(-1, 3)


def _middle(values: np.ndarray) -> float:
    """The median. Of two it is the earlier one, since their mean may lie between two datums."""
    order = np.argsort(values, kind="stable")
    return float(values[min(order[(len(values) - 1) // 2], order[len(values) // 2])])


def _centre(values: np.ndarray, pairs: Iterable[tuple[int, int]], votes: np.ndarray) -> None:
    """Move each group that the pairs join to its median, by votes."""
    for group in Groups(len(values), pairs).members():
        counts = votes[group] if votes[group].any() else 1
        values[group] -= _middle(values[group].repeat(counts))


def _preferring(chosen: np.ndarray, votes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give all the votes of a group to its `chosen` DSMs, if it has any."""
    return np.where(np.isin(groups, groups[chosen]), chosen * votes.clip(1), votes)


def adjust(
    links: Links,
    centres: np.ndarray,
    votes: np.ndarray,
    is_pinned: np.ndarray,
    sets_level: np.ndarray,
) -> list[Offset]:
    """Solve all links together. `centres` are the DSMs' places, as the ties give places.

    The stack takes the median position and level of the DSMs with `votes`. Where any is pinned,
    the pinned ones alone decide, and are not moved sideways. Of those that decide, the level comes
    from any that `sets_level`, so that it lies on one vertical datum.
    """
    groups = Groups(len(votes), links).labels
    votes = _preferring(is_pinned, votes, groups)
    may_decide = is_pinned | ~np.isin(groups, groups[is_pinned])
    shifted = [pair for pair, link in links.items() if link.shift]
    shifts = _shifts(links, is_pinned)
    planes = _planes(links, centres, votes)
    _centre(shifts[:, 0], shifted, votes)
    _centre(shifts[:, 1], shifted, votes)
    tied = (pair for pair, link in links.items() if link.ties)
    _centre(planes[:, 0], tied, _preferring(sets_level & may_decide, votes, groups))
    numbers = np.arange(len(votes))
    # A known shift says nothing of how the other DSMs lie against that one.
    is_alone = ~np.isin(numbers, [pair for pair in links if not is_pinned[list(pair)].all()])
    is_determined = (is_pinned & is_alone) | np.isin(numbers, shifted)
    # To a tenth of a millimetre, so that another machine finds the same and can finish the tiles.
    solved = np.hstack([shifts, planes]).round(4) + 0.0
    return [
        Offset(dx, dy, dz, bool(determined), *tilts)
        for (dx, dy, dz, *tilts), determined in zip(solved.tolist(), is_determined, strict=True)
    ]
