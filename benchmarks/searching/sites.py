"""A real site's chips, fitted for one seed's split."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.commands import workflow
from delemera.config.settings import Settings
from delemera.core.layout import Layout
from delemera.core.records import as_json, digest, save
from delemera.dataset.normalize import fit
from delemera.dataset.splits import Split
from delemera.dataset.store import ChipStore
from delemera.dataset.variant_code import VariantCode
from delemera.training.tasks import DataFiles

HELP = "a scene table, or a chip store, for each site"


@dataclass(frozen=True)
class Site:
    """`folder` is for what is made from the store."""

    name: str
    store: Path
    folder: Path

    @classmethod
    def at(cls, path: Path, work: Path) -> "Site":
        """A scene table is first cut into chips of 64."""
        path = path.resolve()
        name = path.parents[1].name if path.is_dir() else path.parent.name
        folder = work.absolute() / name
        if path.is_dir():
            return cls(name, path, folder)
        config = {"scenes": str(path), "chips": {"size": 64}, "variants": ["local"]}
        workflow(folder, config, "--", "normalize", "audit")
        return cls(name, Layout(folder / "results").chips(), folder)

    def data(self, settings: Settings) -> DataFiles:
        """For the settings' first variant, on the split of their seed."""
        variant = settings.variants[0]
        store = ChipStore(self.store, Split.of(settings), variant.context)
        path = (
            self.folder
            / "fitted"
            / str(settings.seed)
            / f"{digest([store.digest, settings.seed, as_json(variant)])}.json"
        )
        if not path.exists():
            code = VariantCode.of(variant, copy_into=self.store.parent)
            save(path, fit(store, variant, settings.clahe, code))
        return DataFiles(str(self.store), str(path))
