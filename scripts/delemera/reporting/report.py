"""The report stage: one page that needs no other file and no network."""

import base64
import io
import platform
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import yaml
from PIL import Image

from delemera.audit.findings import Finding
from delemera.config.loading import as_config
from delemera.config.settings import Settings
from delemera.core.files import read_record, read_table, write_text
from delemera.core.layout import Layout
from delemera.diagnosis.evidence import BASELINE_NAMES
from delemera.diagnosis.verdict import Verdict
from delemera.geodata.pairs.records import (
    ASSUMED_PIXEL_METRES,
    PairRecord,
    pair_warnings,
    unsigned_share,
)
from delemera.reporting.pages import fix_section, template
from delemera.reporting.results import FIGURES, Results, caption_of

_SPLIT_BY = {
    "scene": "Split by ground, as scenes with LiDAR are: {:,}.",
    "ground": "Chips that stay in one split with all that show their ground: {:,}.",
    "given": "Split as the column `split` says: {:,}.",
    "site": "With no georeferencing, split by `site`: {:,}.",
    "row": "With no georeferencing, and no ground in common with another, split by row: {:,}.",
}


@dataclass(frozen=True)
class _PairsSection:
    count: int
    sign: str
    splitting: list[str]


def _pairs_section(layout: Layout, pairs: Sequence[PairRecord]) -> _PairsSection | None:
    usable = [pair for pair in pairs if pair.is_usable]
    if not usable:
        return None
    loose = [pair for pair in usable if pair.is_loose]
    counts = Counter(scene=len(usable) - len(loose))
    if any(pair.split for pair in loose):
        counts["given"] = len(loose)
    elif loose:
        counts.update(read_record(layout.pair_groups())["pairs_by_kind"])
    sentences = [text.format(counts[kind]) for kind, text in _SPLIT_BY.items() if counts[kind]]
    unsized = sum(pair.pixel_size is None for pair in loose)
    if unsized:
        sentences.append(
            f"With no `dsm_pixel_size`, so that scale bars and gradients take a pixel for "
            f"{ASSUMED_PIXEL_METRES:g} m: {unsized:,}."
        )
    return _PairsSection(
        len(usable), "absolute" if unsigned_share(usable) > 0.5 else "signed", sentences
    )


_PICTURE_PIXELS = 1600
# Ready-made pairs may be too many for a page. The CSV files have them all.
_MOST_ROWS = 1000
_PACKAGES = ("delemera", "snakemake", "numpy", "scipy", "rasterio", "pyproj", "zarr", "matplotlib")


def _embedded(path: Path) -> str:
    with Image.open(path) as image:
        smaller = image.convert("RGB")
    smaller.thumbnail((_PICTURE_PIXELS, 16_000), Image.Resampling.LANCZOS)
    encoded = io.BytesIO()
    smaller.save(encoded, "webp", quality=90, method=2)
    return f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _versions(results: Results) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = "not in the report's environment"
    return versions | results.all_trials.versions


@dataclass(frozen=True)
class _SceneRow:
    """`numbers` has the shift and the statistics that the row's kind has."""

    id: str
    site: str
    status: str
    dsm: str
    chips: str
    findings: str
    numbers: Mapping[str, float | None]


def _scene_rows(results: Results) -> list[_SceneRow]:
    # A spreadsheet's guard against formulas is no part of the name.
    chips = {row["id"].lstrip("'"): row["kept"] for row in read_table(results.layout.chip_table())}
    kinds: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in results.verdict.findings:
        for name in finding.scenes:
            kinds[name][finding.kind] = None

    def row(
        name: str, site: str, status: str, dsm: str, numbers: Mapping[str, float | None]
    ) -> _SceneRow:
        findings = ", ".join(kinds[name])
        return _SceneRow(name, site, status, dsm, chips[name.lstrip("'")], findings, numbers)

    rows = []
    for scene in results.usable_scenes:
        pose = {"dx": scene.dx, "dy": scene.dy, "dz": scene.dz, "height_scale": scene.height_scale}
        numbers = {**pose, **scene.statistics.known()}
        rows.append(row(scene.id, scene.site, scene.status, scene.dsm.path, numbers))
    for pair in results.pairs:
        if pair.is_usable:
            rows.append(row(pair.id, pair.site, "as given", pair.dsm, pair.statistics))
    return rows


@dataclass(frozen=True)
class _NextStep:
    why: str
    do: str
    tag: str


def _step_for(finding: Finding) -> _NextStep:
    cost = "" if finding.variant else f" It costs {finding.cost}."
    return _NextStep(finding.summary + cost, finding.remedy, finding.kind)


def _next_steps(verdict: Verdict) -> list[_NextStep]:
    steps = [_step_for(finding) for finding in verdict.findings if not finding.minor]
    for name, variant in verdict.variants.items():
        if variant.next:
            why = f"Variant {name}: {variant.reason}."
            steps.append(_NextStep(why, variant.next, variant.verdict))
    return steps


def write_report(results: Results, settings: Settings, without_truth: list[str]) -> None:
    """Write report.html, from the verdict, the drawn figures and the scenes' records."""
    verdict = results.verdict
    layout = results.layout
    set_aside = [entry for entry in FIGURES if entry not in results.figures]
    page = template("report.html").render(
        fix_section=fix_section(layout, results.scene_ids),
        verdict=verdict,
        steps=_next_steps(verdict),
        minor=[_step_for(finding) for finding in verdict.findings if finding.minor],
        baseline_names=BASELINE_NAMES,
        figures=[
            (f, caption_of(f, results), _embedded(layout.figure(f.name, "png")))
            for f in results.figures
        ],
        with_numbers=[f for f in results.figures if layout.figure(f.name, "csv").exists()],
        scenes=_scene_rows(results),
        most_rows=_MOST_ROWS + len(results.scenes),
        pairs=_pairs_section(layout, results.pairs),
        figures_left_out=[f.title for f in set_aside if f.name in ("dsms", "alignment", "splits")],
        skipped=[
            *(scene for scene in results.scenes if scene.is_skipped),
            *(pair for pair in results.pairs if not pair.is_usable),
        ],
        without_truth=without_truth,
        warnings=list(dict.fromkeys(w for scene in results.scenes for w in scene.warnings))
        + pair_warnings(results.pairs, settings.variants),
        config=yaml.safe_dump(
            as_config(settings), sort_keys=False, default_flow_style=None, allow_unicode=True
        ),
        seeds={"split": settings.seed, "search and trials": settings.search_seed},
        fingerprints={name: summary.fingerprint for name, summary in results.searches.items()},
        chips_digest=next(iter(results.trials.values())).fitted.chips_digest,
        versions=_versions(results),
        inputs=read_table(layout.checksums()),
    )
    write_text(layout.report(), page)
