"""The normalize stage: fit a variant on the training split alone."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from delemera.config.variants import OTHERS, ClaheSettings, Variant
from delemera.core.errors import DelemeraError
from delemera.core.files import read_record
from delemera.core.layout import Layout
from delemera.core.records import parse, save
from delemera.core.warnings import warn
from delemera.dataset.bands import HEIGHTS, ORTHOS, MomentSums, choose_bands
from delemera.dataset.derived import HEIGHT_CHANNELS, PAIR_CHANNELS, local_mean, typical_roughness
from delemera.dataset.fitted import (
    Baselines,
    FittedStep,
    FittedVariant,
    HeightLookup,
    target_values,
)
from delemera.dataset.others import OTHERS_CHANNELS
from delemera.dataset.preprocessing import Preprocessing, read_bands, run_steps
from delemera.dataset.steps import UserStep, centred, fit_steps, localised
from delemera.dataset.store import ChipStore
from delemera.dataset.trained_blocks import StartGround
from delemera.dataset.variant_code import VariantCode, code_folder
from delemera.geodata.pairs.records import read_pairs, sign_warnings
from delemera.locations import MODEL_DESCRIPTION
from delemera.scoring.pixel_sample import PixelSample
from delemera.targets.estimate import STACK_CHANNELS
from delemera.targets.kinds import TARGETS, Target, make_target

_MOST_SAMPLES = 4_000_000
_LOOKUP_STEP_METRES = 2.0
_LOOKUP_FEWEST_PIXELS = 20


def fit_baselines(heights: np.ndarray, targets: np.ndarray, target: Target) -> Baselines:
    """Fit the best constant, and the best constant for each step of height."""
    steps = np.floor(heights / _LOOKUP_STEP_METRES).astype(np.int64)
    order = np.argsort(steps, kind="stable")
    distinct, starts = np.unique(steps[order], return_index=True)
    groups = zip(distinct.tolist(), np.split(targets[order], starts[1:]), strict=True)
    table = {
        step: target.best_constant(group)
        for step, group in groups
        if len(group) >= _LOOKUP_FEWEST_PIXELS
    }
    lookup = HeightLookup(_LOOKUP_STEP_METRES, list(table), list(table.values()))
    return Baselines(target.best_constant(targets), lookup)


def channels_of(variant: Variant, bands: list[str], has_holes: bool) -> list[str]:
    """Name a variant's input channels, in order."""
    reads_candidates = TARGETS[variant.target].reads_candidates
    is_plain = variant.normalize == "local" and not (variant.steps or variant.mask_water)
    if reads_candidates and is_plain and bands == [HEIGHTS]:
        return list(STACK_CHANNELS)
    channels = list(bands)
    if has_holes or variant.mask_water or variant.steps:
        channels.append("valid")
    if variant.derived_inputs and HEIGHTS in bands:
        channels += HEIGHT_CHANNELS
    if variant.derived_inputs and set(ORTHOS) <= set(bands):
        channels += PAIR_CHANNELS
    if reads_candidates:
        channels += STACK_CHANNELS
    elif OTHERS in variant.context:
        channels += OTHERS_CHANNELS
    return channels


def _scaled_as(fitted: FittedVariant, start: FittedVariant) -> FittedVariant:
    """Take the scales of the model that it starts from, which those weights expect."""
    moments = {
        name: replace(start.moments.get(name, own), range=own.range)
        for name, own in fitted.moments.items()
    }
    return replace(
        fitted,
        moments=moments,
        centred_scale=start.centred_scale,
        local_scale=start.local_scale,
        roughness=start.roughness,
    )


def _require_signed_errors(variant: Variant, store: ChipStore, clearly: float = 0.05) -> None:
    """Refuse unsigned or reversed errors. Where a DSM sticks up, it is mostly too high."""
    agreement = 0.0
    chips = list(store.chips(store.sample("train", 256)))
    for chip in chips:
        relief = chip.heights - local_mean(chip.heights, 5)
        agreement += float(np.nanmean(np.sign(relief) * np.sign(chip.error)))
    if np.mean([(chip.error < 0).any() for chip in chips]) < 0.5:
        cause = "their maps hold only its size"
    elif agreement < -clearly * len(chips):
        cause = "their maps seem to hold the truth minus the DSM"
    else:
        return
    raise DelemeraError(
        f"Variant `{variant.name}` uses `target: surface`, which needs each pair's error as the "
        f"DSM minus the truth, and {cause}. Give such maps, or keep to `target: absolute`."
    )


def fit(
    store: ChipStore, variant: Variant, clahe: ClaheSettings, code: VariantCode
) -> FittedVariant:
    """Fit a variant's steps, scales and baselines on the training chips.

    The copy of the user's files must be in place, and the store open with its context.
    """
    target = make_target(variant.target, variant.threshold)
    names = choose_bands(variant.inputs, store.bands, variant.name)
    folder = code_folder(store.path.parent, code.digest)
    sampled = store.sample_pixels("train", _MOST_SAMPLES)
    steps: list[FittedStep] = []
    if code.steps:
        examples = (read_bands(chip, names, variant.mask_water) for chip in store.chips(sampled))
        steps = fit_steps(code.steps, folder, list(examples))[0]
    user_steps = [UserStep(step, folder) for step in steps]

    raw = defaultdict[str, MomentSums](MomentSums)
    stepped = defaultdict[str, MomentSums](MomentSums)
    centred_heights = MomentSums()
    local_heights = MomentSums()
    is_local = variant.normalize == "local"
    wet = 0
    pixel_sizes = set()
    training = store.indices("train")
    sample = PixelSample(_MOST_SAMPLES / (len(training) * store.size**2))
    for chip in store.chips(training):
        for name, values in read_bands(chip, [HEIGHTS, *names], variant.mask_water).items():
            raw[name].add(values[chip.counted])
        bands = run_steps(user_steps, read := read_bands(chip, names, variant.mask_water))
        for name in bands if steps else []:
            stepped[name].add(bands[name][chip.counted])
        if HEIGHTS in bands:
            centred_heights.add(centred(bands[HEIGHTS])[chip.counted])
        if HEIGHTS in bands and is_local:
            local_heights.add(localised(read, bands, chip.context)[HEIGHTS][chip.counted])
        values = target_values(chip, target, variant.mask_water)
        sample.add(np.isfinite(values) & chip.counted, chip.heights, values)
        wet += int(chip.water.sum())
        pixel_sizes.add(chip.pixel_size)
    heights, targets = sample.layers()
    if not len(targets) and store.split.buffer:
        raise DelemeraError(
            f"Variant `{variant.name}` has no training pixel with a known target beyond "
            f"{store.split.buffer:g} m of the test ground. Lower `chips.buffer`, or raise "
            "`chips.block_size`. Held-out scenes that share their ground with the rest allow none."
        )
    if not len(targets):
        raise DelemeraError(
            f"Variant `{variant.name}` has no training pixel with a known target. Check the "
            "`water` masks (water is nonzero), or turn `mask_water` off."
        )

    fitted = FittedVariant(
        name=variant.name,
        normalize=variant.normalize,
        mask_water=variant.mask_water,
        derived_inputs=variant.derived_inputs,
        target=variant.target,
        threshold=variant.threshold,
        clahe=clahe if variant.normalize == "clahe" else None,
        channels=channels_of(variant, list(stepped) or names, store.has_holes),
        window=store.size,
        pixel_size_range=(min(pixel_sizes), max(pixel_sizes)),
        centred_scale=centred_heights.moments().deviation,
        moments={name: sums.moments() for name, sums in raw.items()},
        baselines=fit_baselines(heights, targets, target),
        largest_target=float(np.abs(targets).max()),
        water_pixels=wet,
        chips_digest=store.digest,
        roughness=None,
        inputs=names,
        steps=steps,
        stepped={name: sums.moments() for name, sums in stepped.items()} or None,
        network=code.network,
        code=code.digest,
        split=store.split,
        context={kind: store.context_digests[kind] for kind in variant.context},
        local_scale=local_heights.moments().deviation if is_local else None,
        start=code.start,
        loss=code.loss,
        augment=code.augment,
    )
    description = folder / str(code.start) / MODEL_DESCRIPTION
    if code.start and description.exists():
        start = parse(FittedVariant, read_record(description)["preprocessing"])
        if not start.reads_stack_alone:
            return _scaled_as(fitted, start)
    if variant.derived_inputs and HEIGHTS in names:
        # A second pass, because it needs the normalised heights.
        chips = map(Preprocessing(fitted, folder).normalized, store.chips(sampled))
        return replace(fitted, roughness=typical_roughness(c[HEIGHTS] for c in chips) or 1.0)
    return fitted


def fit_variant(layout: Layout, variant: Variant, clahe: ClaheSettings) -> FittedVariant:
    """Run the stage for one variant: fit it, save it and give its warnings."""
    code = VariantCode.of(variant, copy_into=layout.root)
    store = ChipStore(layout.chips(), context=variant.context)
    scenes = set(store.scenes.tolist())
    pairs = read_pairs(layout) if layout.pair_records().exists() else []
    pairs = [pair for pair in pairs if pair.id in scenes]
    if pairs and (TARGETS[variant.target].needs_signed_errors or "target" in variant.explore):
        _require_signed_errors(variant, store)
    fitted = fit(store, variant, clahe, code)
    start_ground = StartGround.of(fitted, code_folder(layout.root, code.digest))
    if start_ground:
        warn(*start_ground.warnings(store, variant.name))
    save(layout.normalization(variant.name), fitted)
    if fitted.mask_water and not fitted.water_pixels:
        warn(
            f"variant {variant.name} masks water, but no training chip has any. Name masks in "
            "the `water` column, or use LiDAR with class 9."
        )
    warn(*sign_warnings(pairs, [variant]))
    return fitted
