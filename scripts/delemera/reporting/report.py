"""The report stage: one page that needs no other file and no network."""

import base64
import csv
import io
import platform
from collections import defaultdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import yaml
from PIL import Image

from delemera.config.loading import as_config
from delemera.config.settings import Settings
from delemera.core.files import Record, read_record, write_text
from delemera.diagnosis.evidence import BASELINE_NAMES
from delemera.diagnosis.limits import corrupting
from delemera.diagnosis.verdict_record import Verdict
from delemera.geodata.pairs.records import pair_warnings
from delemera.reporting.captions import caption_of
from delemera.reporting.catalogue import FIGURES
from delemera.reporting.fix_page import fix_section
from delemera.reporting.pages import template
from delemera.reporting.pairs import pairs_section
from delemera.reporting.results import Results
from delemera.search.folder import SUMMARY

_PICTURE_PIXELS = 1600
# Ready-made pairs may be too many for a page. The CSV files have them all.
_MOST_ROWS = 1000
_PACKAGES = ("delemera", "snakemake", "numpy", "scipy", "rasterio", "pyproj", "zarr", "matplotlib")


def _embedded(path: Path) -> str:
    with Image.open(path) as image:
        smaller = image.convert("RGB")
    smaller.thumbnail((_PICTURE_PIXELS, 16_000), Image.Resampling.LANCZOS)
    smaller.save(encoded := io.BytesIO(), "webp", quality=90, method=2)
    return f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _table(path: Path) -> list[Record]:
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def _versions(results: Results) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = "not in the report's environment"
    return versions | results.all_trials.versions


def _scene_rows(results: Results) -> list[Record]:
    # A spreadsheet's guard against formulas is no part of the name.
    chips = {row["id"].lstrip("'"): row["kept"] for row in _table(results.layout.chip_table())}
    kinds: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in results.verdict.findings:
        for scene in finding.scenes:
            kinds[scene][finding.kind] = None
    pairs: list[Record] = [
        {"id": pair.id, "site": pair.site, "status": "as given", "dsm": {"path": pair.dsm}}
        | {"statistics": pair.statistics}
        for pair in results.pairs
        if pair.is_usable
    ]
    return [
        scene
        | scene["statistics"]
        | {"chips": chips[scene["id"].lstrip("'")], "findings": ", ".join(kinds[scene["id"]])}
        for scene in results.usable_scenes + pairs
    ]


def _next_steps(verdict: Verdict) -> list[Record]:
    steps = [{"why": f.summary, "do": f.remedy, "tag": f.kind} for f in verdict.findings]
    steps += [
        {"why": f"Variant {name}: {found.reason}.", "do": found.next, "tag": found.verdict}
        for name, found in verdict.variants.items()
        if found.next
    ]
    return steps


def write_report(results: Results, settings: Settings, without_truth: list[str]) -> None:
    verdict, layout = results.verdict, results.layout
    searches = [] if verdict.quick else list(verdict.variants)
    page = template("report.html").render(
        fix_section=fix_section(layout, results.scene_ids),
        verdict=verdict,
        steps=_next_steps(verdict),
        showcase=results.showcase,
        is_corrupt=bool(corrupting(verdict.findings)),
        baseline_names=BASELINE_NAMES,
        figures=[
            (f, caption_of(f, results), _embedded(layout.figure(f.name, "png")))
            for f in results.figures
        ],
        scenes=_scene_rows(results),
        most_rows=_MOST_ROWS + len(results.scenes),
        pairs=pairs_section(results.pairs),
        figures_left_out=[f.title for f in FIGURES if f.needs_truth and f not in results.figures],
        skipped=[scene for scene in results.scenes if scene["status"] == "skipped"]
        + [{"id": pair.id, "reason": pair.reason} for pair in results.pairs if not pair.is_usable],
        without_truth=without_truth,
        warnings=list(dict.fromkeys(w for scene in results.scenes for w in scene["warnings"]))
        + pair_warnings(results.pairs, settings.variants),
        config=yaml.safe_dump(
            as_config(settings), sort_keys=False, default_flow_style=None, allow_unicode=True
        ),
        seeds={"split": settings.seed, "search and trials": settings.search_seed},
        fingerprints={n: read_record(layout.search(n) / SUMMARY)["fingerprint"] for n in searches},
        chips_digest=next(iter(results.trials.values())).fitted.chips_digest,
        versions=_versions(results),
        inputs=_table(layout.checksums()),
    )
    write_text(layout.report(), page)
