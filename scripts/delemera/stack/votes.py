"""Which of a place's DSMs vote. No DSM may count twice, or drag better ones towards itself."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from delemera.geodata.align.resample import Resampler
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import ComputedLayer
from delemera.stack.adjustment import Links
from delemera.stack.copies import detail_of, is_copy
from delemera.stack.members import Member, Reason, Standing
from delemera.stack.sources import Dsm
from delemera.stack.tiles import Groups, area_of, box_on, shared_areas, window_of

COARSER = 4.99
LARGE_OFFSET_METRES = 10.0


def _alike(details: np.ndarray, number: int, most: int = 2) -> list[int]:
    """The few earlier DSMs whose detail is most like this one's, if it is like at all."""
    apart = np.abs(details[:number] - details[number])
    shared = np.isfinite(apart)
    own = (shared * np.nan_to_num(np.abs(details[number]))).sum(axis=1)
    shares = np.where(own > 0, np.nansum(apart, axis=1) / own.clip(1e-9), np.inf)
    nearest = np.argsort(shares.round(2), kind="stable")[:most].tolist()
    return sorted(other for other in nearest if shares[other] < 0.8)


def _is_copy_at(member: Member, original: Member, ground: Grid) -> bool:
    """On the later DSM's own pixels, and with the heights as they are stored."""
    window = window_of(box_on(member.grid, ground))
    part = member.grid.part(window)
    theirs = Resampler(ComputedLayer(original.grid, original.dsm.read))
    heights = theirs.nearest(part) if theirs.window_under(part) else theirs.resampled(part)
    return is_copy(member.dsm.read(window), heights)


# Members in order, and for each that is asked about, the grounds to compare it on.
CopySearch = tuple[list[Member], dict[str, list[Grid]]]


def find_copies(search: CopySearch, compared_pixels: int = 1024) -> dict[str, str]:
    """Find each copy's original, among the earlier members. All share their first ground.

    A copy must be one on every ground, since two DSMs may have filled one hole from one source.
    """
    members, asked = search
    ground = next(iter(asked.values()))[0]
    step = max(1, ground.width * ground.height // compared_pixels) | 1
    details = np.stack([detail_of(Resampler(m).resampled(ground)).ravel()[::step] for m in members])
    copies = {}
    for number, member in enumerate(members):
        for other in _alike(details, number) if member.id in asked else []:
            if all(_is_copy_at(member, members[other], part) for part in asked[member.id]):
                copies[member.id] = members[other].id
                break
    return copies


class Ballot:
    """The standing of each DSM of a place, by its number. `boxes` are theirs on the place's grid.

    Each rule looks only at the DSMs that still vote, so that no two can yield to each other.
    """

    def __init__(self, dsms: Sequence[Dsm], grid: Grid, boxes: np.ndarray) -> None:
        self._dsms = dsms
        self._grid = grid
        self._boxes = boxes
        self.standings = [Standing()] * len(dsms)

    @property
    def _is_voter(self) -> np.ndarray:
        return np.array([standing.why is None for standing in self.standings])

    @property
    def votes(self) -> np.ndarray:
        """How many DSMs each counts for, where the stack's position is decided."""
        counts = [len(dsm.originals) if dsm.is_fusion else 1 for dsm in self._dsms]
        has_say = [standing.why in (None, "tile") for standing in self.standings]
        return np.asarray(np.multiply(counts, has_say))

    def _yield(self, number: int, why: Reason, to: Iterable[int]) -> None:
        self.standings[number] = Standing(why, [self._dsms[other].id for other in to])

    def heed_lineage(self) -> None:
        """Make our output yield to its sources if all are given. Otherwise they yield to it."""
        by_id = {dsm.id: dsm.fingerprint for dsm in self._dsms}
        originals = [{by_id.get(name, name) for name in dsm.made_from} for dsm in self._dsms]
        derived = [number for number, dsm in enumerate(self._dsms) if dsm.made_from]
        # A fusion comes before its own correction, which counts as only one DSM.
        derived.sort(key=lambda number: (len(originals[number]), not self._dsms[number].is_fusion))
        standing = {n: {dsm.fingerprint} for n, dsm in enumerate(self._dsms) if not dsm.made_from}
        for number in derived:
            parts = [other for other, own in standing.items() if own <= originals[number]]
            if originals[number] <= set().union(*(standing[part] for part in parts)):
                self._yield(number, "repeats", parts)
                continue
            for part in parts:
                self._yield(part, "repeats", [number])
                del standing[part]
            standing[number] = originals[number]

    def heed_pixels(self) -> None:
        """Make each DSM yield to those with far finer pixels."""
        sizes = np.array([dsm.pixel_size for dsm in self._dsms])
        is_voter = self._is_voter
        for number in np.flatnonzero(is_voter & (sizes > COARSER * sizes.min())).tolist():
            overlaps = shared_areas(self._boxes, self._boxes[number]) > 0
            finer = np.flatnonzero(is_voter & overlaps & (COARSER * sizes < sizes[number]))
            if len(finer):
                self._yield(number, "coarser", finer)

    def heed_copies(
        self,
        members: Sequence[Member],
        links: Links,
        search_all: Callable[[list[CopySearch]], list[dict[str, str]]],
    ) -> None:
        """Make each copy yield to its original. `search_all` runs `find_copies` on each search."""
        is_voter = self._is_voter
        grounds = {number: link.fullest for (number, _), link in reversed(links.items())}
        asked = defaultdict(list)
        for number in sorted(filter(is_voter.__getitem__, grounds)):
            asked[grounds[number][0].transform].append(number)
        searches = []
        for numbers in asked.values():
            box = box_on(self._grid, grounds[numbers[0]][0])
            present = np.flatnonzero(is_voter & (shared_areas(self._boxes, box) > 0))
            earlier = [members[other] for other in present.tolist() if other <= numbers[-1]]
            searches.append((earlier, {members[n].id: grounds[n] for n in numbers}))
        by_id = {member.id: number for number, member in enumerate(members)}
        for copies in search_all(searches):
            for copy, original in copies.items():
                own, theirs = self._boxes[[by_id[copy], by_id[original]]]
                why: Reason = "copy" if 2 * shared_areas(theirs, own) > area_of(own) else "tile"
                self._yield(by_id[copy], why, [by_id[original]])

    def heed_bends(self, links: Links) -> None:
        """Make a DSM yield if it is bent against all it was compared with, and those agree."""
        is_voter = self._is_voter
        among_voters = {pair: link for pair, link in links.items() if is_voter[list(pair)].all()}
        straight = [pair for pair, link in among_voters.items() if link.ties and not link.bend]
        is_sound = np.isin(np.arange(len(self._dsms)), straight)
        bent = {number for pair, link in among_voters.items() if link.bend for number in pair}
        for number in sorted(bent - set(np.flatnonzero(is_sound))):
            overlaps = shared_areas(self._boxes, self._boxes[number]) > 0
            sound = np.flatnonzero(is_sound & overlaps)
            if len(sound) > 1:
                self._yield(number, "bent", sound)

    def strangers(self, members: Sequence[Member], links: Links) -> list[int]:
        """Find the rasters that show other relief than the DSMs under them, which match each other.

        They are noise, cloud, a DSM that lies far from its place, or no heights at all.
        """
        shifted = [pair for pair, link in links.items() if link.shift]
        labels = Groups(len(members), shifted).labels
        is_matched = np.bincount(labels)[labels] > 1
        linked = {number for pair in links for number in pair}
        tied = {number for pair, link in links.items() if link.ties for number in pair}
        found = []
        for number in sorted(linked - set(np.flatnonzero(is_matched))):
            box = self._boxes[number]
            is_covered = (2 * shared_areas(self._boxes[is_matched], box) > area_of(box)).sum() > 1
            is_level = number in tied and abs(members[number].offset.dz) <= LARGE_OFFSET_METRES
            if is_covered and not is_level and not members[number].dsm.known_shift:
                found.append(number)
        return found
