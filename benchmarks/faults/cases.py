"""One diagnosis each. It is given a folder, and never the case's name."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.faults import plants
from delemera.audit.findings import Audit
from delemera.cluster.connect import Cluster
from delemera.config.loading import merge, resolve_settings
from delemera.config.settings import Settings
from delemera.core.files import Record
from delemera.core.records import load, save
from delemera.dataset.chips import cut_chips
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.normalize import fit_variant
from delemera.dataset.splits import Split
from delemera.diagnosis.comparisons import compare_variants
from delemera.diagnosis.plan import Plan
from delemera.diagnosis.records import TrialOutcome, VariantTrials
from delemera.diagnosis.runner import TrialRunner
from delemera.diagnosis.trials import gather_trials
from delemera.diagnosis.verdict import reach_verdict
from tests.support.sites import Site

# A town's river is a real fault, so a clean run masks it.
_DRY = {"name": "global", "mask_water": True}
# The curves decide `limited_by`, and no verdict.
_DIAGNOSE = {"quick": True, "stock_steps": 0, "curves": False}
_QUICK = {"scenes": "unused", "variants": [_DRY], "diagnose": _DIAGNOSE}

_REPORTED = ("verdict", "skill", "interval", "limited_by")
_WRONG_LABELS = [
    (plants.stretch, 1.3),
    (plants.tilt, 10),
    (plants.turn, 1),
    (plants.bare_earth, 1),
    (plants.feet, 1),
    (plants.copy_truth, 0.01),
]


def _prepare(site: Site, settings: Settings) -> None:
    cut_chips(site.layout, list(site.scenes), settings.chips, Split.of(settings))
    for variant in settings.variants:
        fit_variant(site.layout, variant, settings.clahe)


@dataclass
class Cases:
    """`clean` is left as it is, apart from chips and trainings that later cases reuse."""

    clean: Site
    seed: int
    scratch: Path
    cluster: Callable[[], Cluster]

    def _settings(self, **changes: object) -> Settings:
        own = {"seed": self.seed, "chips": {"size": self.clean.chip_size}}
        return resolve_settings(merge(_QUICK, own | changes))

    def _runner(self, site: Site, settings: Settings, stack: ExitStack) -> TrialRunner:
        return TrialRunner(site.layout, settings.search, stack, self.cluster, None)

    def _diagnose(self, site: Site, settings: Settings) -> Record:
        section = settings.diagnose
        audit = Audit(len(site.scenes), site.audit(settings))
        with ExitStack() as stack:
            trials = gather_trials(site.layout, settings, self._runner(site, settings, stack))
        verdict = reach_verdict(trials, audit, section.margin, section.confidence)
        return {
            "variants": {
                name: {key: getattr(found, key) for key in _REPORTED}
                for name, found in verdict.variants.items()
            },
            "comparisons": [asdict(pair) for pair in verdict.comparisons],
            "findings": [[found.kind, found.variant] for found in verdict.findings],
        }

    def untouched(self) -> Record:
        _prepare(self.clean, settings := self._settings())
        return self._diagnose(self.clean, settings)

    def copy(self) -> Record:
        """The variant against itself, trained again with other seeds."""
        _prepare(self.clean, settings := self._settings())
        fitted = load(FittedVariant, self.clean.layout.normalization("global"))
        variants = []
        with ExitStack() as stack:
            runner = self._runner(self.clean, settings, stack)
            for name, seed in (("global", self.seed), ("copy", self.seed + 1000)):
                plan = Plan.of(self._settings(search={"seed": seed}))
                tickets = [runner.submit(fitted, t, TrialOutcome) for t in plan.paired("global")]
                results = map(runner.result, tickets)
                outcomes = [found for found in results if isinstance(found, TrialOutcome)]
                variants.append(VariantTrials(fitted=replace(fitted, name=name), paired=outcomes))
        pairs = compare_variants(variants, settings.diagnose.confidence)
        return {"comparisons": [asdict(pair) for pair in pairs]}

    def independent(self) -> Record:
        site = self.clean.copy(self.scratch)
        plants.make_labels_independent(site, np.random.default_rng(self.seed))
        _prepare(site, settings := self._settings())
        return self._diagnose(site, settings)

    def wrong_labels(self) -> Record:
        """One scene of four, drawn at random, has a fault that spoils its error map."""
        rng = np.random.default_rng(self.seed)
        scenes = rng.permutation(list(self.clean.scenes))[:4].tolist()
        plant, strength = _WRONG_LABELS[self.seed % len(_WRONG_LABELS)]
        site = self.clean.copy(self.scratch, scenes)
        plant(site, scenes[:1], strength, rng)
        _prepare(site.run(), settings := self._settings())
        return self._diagnose(site, settings)

    def clahe(self) -> Record:
        """The paper's own fault, beside the sound variant."""
        other = _DRY | {"name": "other", "normalize": "clahe"}
        _prepare(self.clean, settings := self._settings(variants=[_DRY, other]))
        return self._diagnose(self.clean, settings)

    def destroyed(self) -> Record:
        """Every band is scaled as if a void of 1e30 had got into its statistics."""
        site = self.clean.copy(self.scratch)
        _prepare(site, settings := self._settings(variants=[_DRY, _DRY | {"name": "other"}]))
        fitted = load(FittedVariant, path := site.layout.normalization("other"))
        moments = {band: replace(found, deviation=1e29) for band, found in fitted.moments.items()}
        save(path, replace(fitted, moments=moments))
        return self._diagnose(site, settings)

    def broken(self) -> Record:
        site = self.clean.copy(self.scratch)
        _prepare(site, settings := self._settings())
        # Set after validation, which refuses it.
        search = replace(settings.search, genes={"learning_rate": [0.0, 0.0]})
        return self._diagnose(site, replace(settings, search=search))
