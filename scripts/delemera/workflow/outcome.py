"""What the user is told when a run ends."""

import csv
import textwrap
from collections.abc import Iterable
from pathlib import Path

from delemera.audit.findings import Finding, describe_findings
from delemera.config.variants import Variant
from delemera.core.files import read_record
from delemera.core.layout import Layout, record_of
from delemera.core.records import load, parse
from delemera.core.text import listed
from delemera.dataset.losses import loss_warnings
from delemera.geodata.pairs.records import pair_warnings, read_pairs
from delemera.preflight.record import Preflight, describe_preflight
from delemera.search.folder import FINISHED, SUMMARY
from delemera.search.summary import Summary, describe_summary

_MOST_FINDINGS = 5


def _is_fresh(path: Path, since: float) -> bool:
    return path.exists() and path.stat().st_mtime >= since


def scene_notes(layout: Layout, scenes: list[str]) -> list[str]:
    """Skips and warnings, from the last stage that each scene has reached."""
    skipped, warnings = [], dict[str, None]()
    for scene in scenes:
        stages = (layout.aligned(scene), layout.reprojected(scene))
        if paths := [record_of(raster) for raster in stages if record_of(raster).exists()]:
            record = read_record(max(paths, key=lambda path: path.stat().st_mtime))
            warnings |= dict.fromkeys(record["warnings"])
            if record["status"] == "skipped":
                skipped.append(f"{scene}: {record['reason']}")
    notes = []
    if skipped:
        notes += [f"Warning: skipped {len(skipped)} of {len(scenes)} scenes:"]
        notes += [f"  - {line}" for line in listed(skipped)]
    if warnings:
        notes += ["Warnings:", *(f"  - {line}" for line in listed(list(warnings)))]
    if notes and layout.scene_table().exists():
        notes.append(f"{layout.scene_table()} has them all.")
    return notes


def pair_notes(layout: Layout, variants: Iterable[Variant]) -> list[str]:
    if not layout.pair_records().exists():
        return []
    pairs, notes = read_pairs(layout), []
    if skipped := [f"  - {pair.id}: {pair.reason}" for pair in pairs if not pair.is_usable]:
        notes += [f"Warning: skipped {len(skipped)} of {len(pairs)} pairs:", *listed(skipped, 5)]
    return notes + listed([f"Warning: {text}" for text in pair_warnings(pairs, variants)])


def chip_notes(layout: Layout) -> list[str]:
    if not layout.chip_table().exists():
        return []
    with layout.chip_table().open(newline="", encoding="utf-8") as table:
        return loss_warnings(list(csv.DictReader(table)))


def variant_notes(layout: Layout, variants: list[str]) -> list[str]:
    fits = [read_record(p) for p in map(layout.normalization, variants) if p.exists()]
    return [
        f"Warning: variant {fit['name']} masks water, but no training chip has any. Name masks in "
        "the `water` column, or use LiDAR with class 9."
        for fit in fits
        if fit["mask_water"] and not fit["water_pixels"]
    ]


def search_notes(layout: Layout, variants: list[str], since: float) -> list[str]:
    """Only searches that ran since then: an older summary may belong to older data."""
    paths = [layout.search(variant) / SUMMARY for variant in variants]
    fresh = [path for path in paths if _is_fresh(path, since)]
    return [f"{describe_summary(load(Summary, path))}\n  results: {path.parent}" for path in fresh]


def preflight_notes(layout: Layout, since: float) -> list[str]:
    """One with faults has failed its job, and said so then."""
    if not _is_fresh(path := layout.preflight(), since) or (found := load(Preflight, path)).faults:
        return []
    return [f"{describe_preflight(found)}\n  each worker: {path}"]


def verdict_notes(layout: Layout, since: float, has_pairs: bool = False) -> list[str]:
    """The answer if this run reached one, or else the audit if it made one."""
    fresh = [path for path in (layout.verdict(), layout.audit()) if _is_fresh(path, since)]
    if not fresh:
        return []
    record = read_record(fresh[0])
    findings = describe_findings(parse(list[Finding], record["findings"]))
    more = len(findings) - _MOST_FINDINGS
    lines = [
        "",
        "Findings, the gravest first:" if findings else "The audit found no fault.",
        *findings[:_MOST_FINDINGS],
        *[f"and {more} more."] * (more > 0),
        *(
            ["Audits that need a truth were left out for the ready-made pairs."]
            if has_pairs
            else []
        ),
        "",
        *record.get("answer", []),
    ]
    wrapped = [textwrap.fill(line, 100, subsequent_indent="   ") for line in lines]
    reports = [layout.report()] * _is_fresh(layout.report(), since)
    return [*wrapped, f"Details: {' and '.join(map(str, [*reports, fresh[0]]))}"]


def reopen_short_searches(layout: Layout, variants: list[str]) -> None:
    """Remove the marker of a search that ran out of time, so that it counts as out of date."""
    for folder in map(layout.search, variants):
        if (folder / SUMMARY).exists() and read_record(folder / SUMMARY)["short_of_budget"]:
            (folder / FINISHED).unlink(missing_ok=True)
