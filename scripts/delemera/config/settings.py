"""The whole config. The schema, the defaults and the reference all come from here."""

from dataclasses import dataclass, replace

from delemera.config.cluster import ClusterSettings
from delemera.config.dataset import ChipSettings, CrossValidation, HoldOut
from delemera.config.geodata import AlignSettings, FuseSettings, GridSettings, ReprojectSettings
from delemera.config.search import Budget, DiagnosisSettings, SearchSettings
from delemera.config.section import Section, setting, subsection
from delemera.config.variants import ClaheSettings, Variant


@dataclass(frozen=True)
class DemoSettings(Section):
    size: int = setting(320, "The town's side in metres", ge=48, le=1000)
    scenes: int = setting(8, "Its number of DSMs", ge=1, le=2000)
    seed: int = setting(0, "Which town", ge=0)
    fill_holes: bool = setting(False, "Fill the demo DSMs' voids, as `chips.min_valid: 1` needs")


@dataclass(frozen=True)
class Settings(Section):
    scenes: str | None = setting(
        None, "The [scene table](../docs/inputs.md)", shown="none: the demo", min_length=1
    )
    results: str = setting("results", "The output folder", min_length=1)
    seed: int = setting(
        0,
        "Picks the split and seeds the search. Seeds 0 to 4 test on five different fifths of the "
        "ground",
        ge=0,
    )
    strict: bool = setting(False, "Stop at a bad scene instead of skipping it")
    demo: DemoSettings = subsection(DemoSettings)
    grid: GridSettings = subsection(GridSettings)
    reproject: ReprojectSettings = subsection(ReprojectSettings)
    align: AlignSettings = subsection(AlignSettings)
    fuse: FuseSettings = subsection(FuseSettings)
    chips: ChipSettings = subsection(ChipSettings)
    hold_out: HoldOut = subsection(HoldOut)
    cross_validation: CrossValidation = subsection(CrossValidation)
    clahe: ClaheSettings = subsection(ClaheSettings)
    variants: tuple[Variant, ...] = setting(
        (Variant("clahe", "clahe"), Variant("global")),
        "A list of [variants](#variants). A bare name is a normalisation",
        shown="`[clahe, global]`",
        min_length=1,
    )
    training: Budget = subsection(Budget)
    search: SearchSettings = subsection(SearchSettings)
    diagnose: DiagnosisSettings = subsection(DiagnosisSettings)
    cluster: ClusterSettings = subsection(ClusterSettings)

    @property
    def search_seed(self) -> int:
        return self.seed if self.search.seed is None else self.search.seed

    @property
    def searches_folds(self) -> bool:
        """Whether each fold of the cross-validation has a search of its own."""
        return self.cross_validation.search and not self.diagnose.quick

    def variant(self, name: str) -> Variant:
        """Find a variant by its name."""
        return next(variant for variant in self.variants if variant.name == name)

    def search_of(self, variant: Variant) -> SearchSettings:
        """Give the search's settings as they hold for one variant.

        One that explores inherits no weights: fitness must judge its pipeline, and not how long
        its lineage has trained.
        """
        search = self.search
        inherits = search.inherit and not variant.explores
        return replace(search, strategy=variant.strategy or search.strategy, inherit=inherits)
