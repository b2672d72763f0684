"""Why a scene loses most of its chips."""

from collections import Counter

from delemera.core.text import listed

# By the code in the column `lost_to` of chips.csv.
_EXPLANATIONS = {
    "block_size": "a chip does not fit in a block, because the pixels are coarse or turned against "
    "the site's UTM zone. Raise `chips.block_size`",
    "dsm_voids": "the DSM has too many voids. Lower `chips.min_valid`",
    "truth_voids": "the truth has holes there, or does not reach that far. Check `truth`, or for "
    "small holes lower `chips.min_valid`",
    "exclude": "`exclude` covers that ground",
    "scene_size": "too little of the DSM lies in any one block. Lower `chips.size`",
}


def cause_of_loss(inside: float, in_dsm: float, least: float) -> str | None:
    """For a chip with too few known errors, from its shares within the raster and with a height.

    Ground beyond the DSM's outline was never the scene's to lose.
    """
    if in_dsm == 0 or inside < least:
        return None
    return "dsm_voids" if in_dsm < least else "truth_voids"


def main_loss(kept: int, lost: Counter[str], excluded_share: float) -> str | None:
    """None unless the scene lost more chips than it kept."""
    if not lost:
        return None if kept else "scene_size"
    if lost.total() <= kept:
        return None
    ((cause, count),) = lost.most_common(1)
    is_excluded = cause == "truth_voids" and excluded_share > count / (kept + lost.total()) / 2
    return "exclude" if is_excluded else cause


def loss_warnings(rows: list[dict[str, str]]) -> list[str]:
    """From the rows of chips.csv."""
    warnings = []
    for cause, explanation in _EXPLANATIONS.items():
        scenes = [f"{r['id']} ({r['kept']} kept)" for r in rows if r.get("lost_to") == cause]
        if scenes:
            names = ", ".join(listed(scenes))
            warnings.append(f"most chips are lost from {names}: {explanation}.")
    if seen := [row["id"] for row in rows if int(row.get("test_on_trained_ground") or 0)]:
        warnings.append(
            f"other scenes train on the ground of the held-out {', '.join(listed(seen))}. "
            "Their skill is that for a new DSM of known ground, and flatters a new place."
        )
    return warnings
