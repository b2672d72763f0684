"""One run of the benchmark each. The diagnosis is given a folder, and never the case's name."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.faults import plants
from benchmarks.faults.sites import Site
from delemera.config.loading import merge, resolve_config
from delemera.core.files import Record, read_record
from delemera.core.layout import Layout
from delemera.diagnosis.comparisons import compare_variants
from delemera.diagnosis.plan import Plan, trial_settings
from delemera.diagnosis.runner import TrialRunner
from delemera.diagnosis.trials import gather_trials
from delemera.diagnosis.verdict import reach_verdict
from delemera.execution.connect import Cluster

# A town's river is a real fault, so a clean run masks it.
_DRY = {"name": "global", "mask_water": True}
_QUICK = {"scenes": "unused", "variants": [_DRY], "diagnose": {"quick": True, "stock_steps": 0}}
_NATURAL: dict[Layout, set[tuple[str, str]]] = {}


def _pairs(findings: list[Record]) -> set[tuple[str, str]]:
    return {(found["kind"], scene) for found in findings for scene in found["scenes"]}


def _brief(verdict: Record) -> Record:
    kept = ("verdict", "skill", "interval", "controls")
    return {
        "variants": {n: {k: found[k] for k in kept} for n, found in verdict["variants"].items()},
        "comparisons": verdict["comparisons"],
        "findings": [[found["kind"], found.get("variant")] for found in verdict["findings"]],
    }


@dataclass
class Cases:
    """`clean` is left as it is, apart from chips and trainings that later cases reuse."""

    clean: Site
    seed: int
    scratch: Path
    cluster: Callable[[], Cluster]

    @property
    def _natural(self) -> set[tuple[str, str]]:
        """What the audit finds with nothing planted and no water masked."""
        if self.clean.layout not in _NATURAL:
            _NATURAL[self.clean.layout] = _pairs(self.clean.audit())
        return _NATURAL[self.clean.layout]

    def _config(self, **changes: object) -> Record:
        return resolve_config(merge(_QUICK, {"seed": self.seed, **changes}))

    def _runner(self, site: Site, config: Record, stack: ExitStack) -> TrialRunner:
        return TrialRunner(site.layout, config["search"], stack, self.cluster, None)

    def _trials(self, site: Site, config: Record) -> Record:
        with ExitStack() as stack:
            return gather_trials(site.layout, config, self._runner(site, config, stack))

    def _diagnose(self, site: Site, config: Record) -> Record:
        section, audit = config["diagnose"], {"findings": site.audit(always_masks=True)}
        trials = self._trials(site, config)
        return _brief(reach_verdict(trials, audit, section["margin"], section["confidence"]))

    def audited(self, kind: str) -> Record:
        """Real data has faults of its own, so only what the plant adds to them counts."""
        rng = np.random.default_rng([self.seed, list(plants.PLANTS).index(kind)])
        before = self._natural
        sound = [
            scene
            for scene in self.clean.scenes
            if self.clean.record(scene)["trains"] and (kind, scene) not in before
        ]
        site = self.clean.copy(self.scratch)
        planted = plants.PLANTS[kind](site, rng.permutation(sound).tolist(), rng)
        added = _pairs(site.audit()) - before
        return {
            "found": bool(planted)
            and {scene for named, scene in added if named == kind} == set(planted),
            "planted": planted,
            "added": sorted(added),
        }

    def untouched(self) -> Record:
        self.clean.prepare_training(config := self._config())
        return self._diagnose(self.clean, config) | {"unmasked": sorted(self._natural)}

    def copy(self) -> Record:
        """The variant against itself, trained again with other seeds."""
        self.clean.prepare_training(config := self._config())
        fitted, variants = read_record(self.clean.layout.normalization("global")), {}
        with ExitStack() as stack:
            runner = self._runner(self.clean, config, stack)
            for name, seed in (("global", self.seed), ("copy", self.seed + 1000)):
                plan = Plan(trial_settings(self._config(search={"seed": seed})))
                tickets = [runner.submit("global", trial) for trial in plan.paired()]
                variants[name] = {"fitted": fitted, "paired": [*map(runner.outcome, tickets)]}
        return {"comparisons": compare_variants(variants, config["diagnose"]["confidence"])}

    def independent(self) -> Record:
        site = self.clean.copy(self.scratch)
        plants.make_labels_independent(site, np.random.default_rng(self.seed))
        site.prepare_training(config := self._config())
        return self._diagnose(site, config)

    def destroyed(self) -> Record:
        site = self.clean.copy(self.scratch)
        site.prepare_training(config := self._config(variants=[_DRY, _DRY | {"name": "other"}]))
        plants.destroy_signal(site, "other")
        return self._diagnose(site, config)

    def broken(self) -> Record:
        site = self.clean.copy(self.scratch)
        site.prepare_training(config := self._config())
        # Set after validation, since the schema refuses it.
        config["search"]["genes"] = {"learning_rate": [0.0, 0.0]}
        return self._diagnose(site, config)
