"""What a user must be told of how DSMs were registered, and of those that had no vote."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from delemera.core.spelling import spelt
from delemera.core.text import name_some
from delemera.geodata.crs.datums import datum_name, datums_differ, is_on
from delemera.stack.members import Member, datum_of
from delemera.stack.votes import LARGE_OFFSET_METRES


def _lost_vote(member: Member) -> Iterator[str]:
    if not member.standing.yields_to:
        return
    betters = name_some(member.standing.yields_to)
    match member.standing.why:
        case "copy":
            yield f"{member.id} is a copy of {betters}, so it had no vote of its own."
        case "repeats":
            yield f"Only gaps were filled from {member.id}, whose heights are already in {betters}."
        case "coarser":
            yield (
                f"Only gaps were filled from {member.id}, whose pixels of "
                f"{member.dsm.pixel_size:.3g} m are far coarser than those of {betters}."
            )
        case "bent":
            yield (
                f"Only gaps were filled from {member.id}. It is bent by "
                f"{max(member.bends.values()):.1f} m against {betters}, which agree."
            )


def _bends_among_voters(member: Member, by_id: dict[str, Member]) -> Iterator[str]:
    # A coarse DSM has no vote, but may still be the one that is right.
    sound = {name for name, one in by_id.items() if one.standing.why in (None, "coarser")}
    earlier = [name for name in member.bends if name in sound and name < member.id]
    if earlier and member.id in sound:
        depth = max(member.bends[name] for name in earlier)
        yield (
            f"{member.id} is bent by {depth:.1f} m against {name_some(earlier)}, and nothing tells "
            "which is right. Leave out the one that is wrong. If the ground has changed, mask "
            f"that ground with {spelt('exclude')}."
        )


def _counted_twice(members: Sequence[Member]) -> Iterator[str]:
    derived = [member for member in members if member.dsm.made_from and not member.standing.why]
    for first, second in combinations(derived, 2):
        if shared := set(first.dsm.made_from) & set(second.dsm.made_from):
            yield (
                f"{first.id} and {second.id} have {len(shared)} of their DSMs in common, which "
                "count twice. Fuse the DSMs themselves instead."
            )


def _levels(members: Sequence[Member]) -> Iterator[str]:
    datum = datum_of([member.dsm for member in members])
    for member in members:
        dz = member.offset.dz
        own = member.dsm.vertical
        if own and datum and datums_differ(own, datum):
            is_linked = any(
                m.group == member.group and is_on(datum, m.dsm.vertical) for m in members
            )
            done = f"It was moved {abs(dz):.2f} m {'down' if dz > 0 else 'up'}, to their level."
            yield (
                f"{member.id} has heights above {datum_name(own)}, and the others above "
                f"{datum_name(datum)}. {done if is_linked else 'It keeps its own level.'}"
            )
        elif abs(dz) > LARGE_OFFSET_METRES:
            yield (
                f"{member.id} lay {abs(dz):.0f} m {'above' if dz > 0 else 'below'} the others, and "
                "was moved to their level. That mends another vertical datum, but not a wrong "
                "unit: check `dsm_z_unit`."
            )


def registration_warnings(members: Sequence[Member], reach: float) -> Iterator[str]:
    """Word the warnings for a fusion of these members. `reach` is the largest shift tried."""
    by_id = {member.id: member for member in members}
    if len(members) == 1:
        yield f"Only {members[0].id} could be used, so the result is that DSM."
    groups = [member.group for member in members]
    if len(set(groups)) > 1:
        yield (
            f"The DSMs form {len(set(groups))} groups that share no ground, around "
            f"{name_some(list(dict.fromkeys(groups)))}. Each group keeps its own position and "
            "level, so expect steps between them."
        )
    for member in members:
        yield from _lost_vote(member)
        yield from _bends_among_voters(member, by_id)
    yield from _counted_twice(members)
    linked = {member.group for member in members if member.group != member.id}
    unsure = [m.id for m in members if m.group in linked and not m.offset.determined]
    if unsure:
        yield (
            f"No shift from the other DSMs stood out for {name_some(unsure)}, so it was not "
            f"moved sideways. Flat ground, noise, cloud, or a shift of over {reach:g} m does that."
        )
    yield from _levels(members)


def describe_moves(members: Sequence[Member]) -> str:
    """Describe the largest shift, level and tilt among the members."""
    offsets = [member.total_offset for member in members]
    shift = max(math.hypot(offset.dx, offset.dy) for offset in offsets)
    level = max(abs(offset.dz) for offset in offsets)
    tilt = max(math.hypot(offset.tilt_east, offset.tilt_north) for offset in offsets)
    return (
        f"moved by up to {shift:.1f} m sideways, {level:.1f} m in level and {tilt:.1f} m/km in tilt"
    )
