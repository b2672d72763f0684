"""The workflow's stages, each with the rules that do its work. Most stages are targets too."""

# In the order in which they are shown.
STAGES = {
    "demo": ("generate_lidar", "generate_stereo"),
    "grid": ("grid_lidar",),
    "reproject": ("reproject_truth",),
    "align": ("align_truth",),
    "errors": ("map_errors", "gather_pairs", "tabulate_scenes"),
    "audit": ("audit_scenes",),
    "chips": ("cut_chips", "derive_context"),
    "normalize": ("fit_normalization",),
    "preflight": ("preflight",),
    "search": ("run_search",),
    "diagnose": ("run_trials", "write_verdict"),
    "cross_validate": ("run_folds",),
    "compare": ("run_comparison",),
    "predict": ("register_dsms", "predict_scene"),
    "rate": ("rate_dsms",),
    "fuse": ("fuse_dsms",),
    "rate and fuse": ("rate_and_fuse",),
    "accuracy": ("assess_scene", "write_accuracy"),
    "figures": ("draw_figures",),
    "report": ("checksum_inputs", "write_report"),
}
STAGE_OF = {rule: stage for stage, rules in STAGES.items() for rule in rules}


def rules_of_target(name: str) -> tuple[str, ...]:
    """Give the rules that a stage, a rule or `all` stands for. Any other name has none."""
    if name == "all":
        return tuple(STAGE_OF)
    return STAGES.get(name, (name,) if name in STAGE_OF else ())
