"""What the report is made of. The Snakefile reads this, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path

TABLE_SUFFIXES = ("csv", "tex")
FEWEST_BIRTHS_FOR_GENES = 40
TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class Entry:
    """`module` has a function called `name` that draws it. results.py fills in `caption`.

    It is drawn only if the run has what it `needs`.
    """

    name: str
    module: str
    title: str
    caption: str
    needs: str = "champion"


FIGURES = (
    Entry(
        "skills",
        "evidence",
        "Skill on test ground",
        "Each variant's champion and the baselines, with {confidence} intervals from resampling "
        "{blocks} test blocks of ground. A variant is learnable when its whole interval lies "
        "right of the margin. {champion}",
    ),
    Entry(
        "comparisons",
        "evidence",
        "Paired differences between variants",
        "The same {paired}, trained on each variant and scored on common held-out pixels. Small "
        "marks are single pairs of runs. A filled mark is significant after Holm's correction; "
        "the {confidence} intervals are not corrected.",
        "comparison",
    ),
    Entry(
        "steps",
        "chips",
        "What each of your steps costs",
        "A training chip after each step, with its own range of colours, above the skill "
        "of the chain up to there: the mean of {paired}. A step's cost is what the whole chain "
        "gains without it, with a {confidence} interval. Red is blamed.",
        "steps",
    ),
    Entry(
        "curves",
        "evidence",
        "Learning curves",
        "Test skill of each champion's network trained afresh, for longer and on more of the "
        "training blocks, with {confidence} intervals over {blocks} test blocks. A curve that "
        "still rises says what limits the skill. {champion}",
        "curves",
    ),
    Entry(
        "breakdown",
        "evidence",
        "Skill by scene, site and size of error",
        "Each champion on parts of the test ground, against the training constant. Of many scenes "
        "or sites, the best and the worst 12 are drawn, and a skill below -1 is drawn at -1. A "
        "constant is hard to beat where errors are small. {champion}",
    ),
    Entry(
        "predictions",
        "chips",
        "Predicted beside true error",
        "Test chips with a low, a middling and a high true error, chosen without looking at the "
        "prediction. Grey is void. {champion}",
    ),
    Entry(
        "suspects",
        "chips",
        "The most suspect labels",
        "The held-out chips whose true error most exceeds the prediction, one for each block. A "
        "shape with sharp edges that the DSM lacks, or has and the truth lacks, is often a change "
        "on the ground. Grey is void. {champion}",
    ),
    Entry(
        "your_suspects",
        "chips",
        "Where your model misses most",
        "The test chips whose true error most exceeds your own prediction, one for each block. "
        "Grey is void.",
        "predictions",
    ),
    Entry(
        "calibration",
        "evidence",
        "Calibration",
        "True against predicted values on test ground, in 12 equally full bins of the prediction. "
        "After a search, also the share of each bin within the model's bound, which was fitted on "
        "validation ground. {champion}",
    ),
    Entry(
        "sparsification",
        "evidence",
        "Sparsification curves",
        "The mean target that is left on test ground as the pixels rated worst are removed. Lower "
        "is better, and the oracle removes the truly worst first. The legend gives the area "
        "between a curve and the oracle's (AUSE). Trees and the base model are on a sample of "
        "the pixels. {champion}",
    ),
    Entry(
        "dsms",
        "maps",
        "The best and the worst DSM",
        "The DSMs of one ground with the lowest and the highest mean error, less their vertical "
        "offsets, and their errors against the LiDAR. Shares are of the heights that a DSM has. "
        "Nothing is trained. Grey is void.",
        "truth",
    ),
    Entry(
        "normalizations",
        "chips",
        "One chip under each normalisation",
        "The heights of one training chip of {side} pixels as the network gets them, and their "
        "distribution. Grey is void.",
        "chips",
    ),
    Entry(
        "alignment",
        "maps",
        "Alignment before and after",
        "The DSM that was moved furthest, and every scene's spread of error (NMAD). The median "
        "error is removed from both maps, so they differ by the horizontal shift alone.",
        "truth",
    ),
    Entry(
        "splits",
        "maps",
        "The splits",
        "Blocks of ground that hold chips, over the LiDAR, for up to four sites. No ground is in "
        "two splits.",
        "ground",
    ),
    Entry(
        "architecture",
        "architecture",
        "The champions' architectures",
        "Drawn from each genome. A box is a block with its number of layers, and the number "
        "beside a level counts the maps that leave it. {champion} That training may use another "
        "optimiser than its birth did.",
        "network",
    ),
    Entry(
        "fitness",
        "search",
        "Fitness and IoU against births",
        "The paper's evidence: {births} births, scored on validation ground. The best so far "
        "rises even by chance, so the verdict does not rest on it. An IoU counts only above that "
        "of calling every error large.",
        "search",
    ),
    Entry(
        "timeline",
        "search",
        "The asynchronous search",
        "Each bar is one of {births} births on one worker. No worker waits for another. Time "
        "during which no search ran is cut out, and grey births failed.",
        "search",
    ),
    Entry(
        "genes",
        "search",
        "Which genes mattered",
        "The share of the variation in fitness rank that goes with each gene over {births} "
        "births, less what chance would give, with 95% intervals from resampling births. "
        "Relatives share many genes, and may inherit weights, so this is association and not "
        "cause.",
        "many_births",
    ),
    Entry(
        "choices",
        "search",
        "What the search chose",
        "Each choice of the pipeline's share of the pool, after each of {births} births. A choice "
        "that costs nothing may drift either way, so the verdict tests the winner in fresh runs.",
        "exploring",
    ),
)
