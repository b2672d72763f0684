"""What the report is made of. The Snakefile reads this, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path

SUFFIXES = ("png", "pdf", "csv")
TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class Entry:
    """`module` has a function called `name` that draws it."""

    name: str
    module: str
    title: str
    caption: str
    needs_search: bool = False
    needs_truth: bool = False


FIGURES = (
    Entry(
        "skills",
        "evidence",
        "Skill on test ground",
        "Each variant's champion and the baselines, with intervals from resampling blocks of "
        "ground. A variant is learnable when its whole interval lies right of the margin.",
    ),
    Entry(
        "comparisons",
        "evidence",
        "Paired differences between variants",
        "The same genomes and seeds, trained on each variant and scored on common held-out "
        "pixels. Small marks are single pairs of runs. A filled mark is significant after Holm's "
        "correction; the intervals are not corrected.",
    ),
    Entry(
        "predictions",
        "chips",
        "Predicted beside true error",
        "Test chips with a low, a middling and a high true error, chosen without looking at the "
        "prediction. Grey is void.",
    ),
    Entry(
        "sparsification",
        "evidence",
        "Sparsification curves",
        "The mean target that is left as the pixels rated worst are removed. Lower is better, and "
        "the oracle removes the truly worst first. The legend gives AUSE.",
    ),
    Entry(
        "dsms",
        "maps",
        "A good and a poor DSM",
        "Two DSMs of the same ground, less their vertical offsets, and their errors against the "
        "LiDAR. Grey is void.",
        needs_truth=True,
    ),
    Entry(
        "normalizations",
        "chips",
        "One chip under each normalisation",
        "The heights as the network gets them, and their distribution. Grey is void.",
    ),
    Entry(
        "alignment",
        "maps",
        "Alignment before and after",
        "The DSM that was moved furthest, and every scene's spread of error (NMAD). The median "
        "error is removed from both maps, so they differ by the horizontal shift alone.",
        needs_truth=True,
    ),
    Entry(
        "splits",
        "splits",
        "The splits",
        "Blocks of ground that hold chips, over the LiDAR, for up to four sites. No ground is in "
        "two splits.",
        needs_truth=True,
    ),
    Entry(
        "architecture",
        "architecture",
        "The champions' architectures",
        "Drawn from each genome. A box is a dense block with its number of layers, and the number "
        "beside a level counts the maps that leave it. A champion's longer training may use "
        "another optimiser than its birth did.",
    ),
    Entry(
        "fitness",
        "search",
        "Fitness and IoU against births",
        "The paper's evidence, on validation ground. The best so far rises even by chance, so the "
        "verdict does not rest on it.",
        needs_search=True,
    ),
    Entry(
        "timeline",
        "search",
        "The asynchronous search",
        "Each bar is one birth on one worker. No worker waits for another. Time during which no "
        "search ran is cut out, and grey births failed.",
        needs_search=True,
    ),
    Entry(
        "genes",
        "search",
        "Which genes mattered",
        "The share of the variation in fitness rank that goes with each gene, less what chance "
        "would give. Relatives share many genes, and may inherit weights, so this is association "
        "and not cause.",
        needs_search=True,
    ),
)


def figures_for(is_quick: bool, has_truth: bool = True) -> list[Entry]:
    possible = [entry for entry in FIGURES if has_truth or not entry.needs_truth]
    return [entry for entry in possible if not (is_quick and entry.needs_search)]
