"""Each rule's version. Raise one when the rule's output changes, and its old results are remade."""

VERSIONS = {
    "generate_lidar": 1,
    "generate_stereo": 1,
    "check_inputs": 1,
    "check_code": 1,
    "grid_lidar": 2,
    "reproject_truth": 3,
    "align_truth": 2,
    "map_errors": 1,
    "gather_pairs": 1,
    "tabulate_scenes": 2,
    "cut_chips": 3,
    "derive_context": 1,
    "fit_normalization": 2,
    "run_search": 1,
    "audit_scenes": 3,
    "run_trials": 3,
    "run_folds": 1,
    "run_comparison": 1,
    "write_verdict": 4,
    "draw_figures": 2,
    "checksum_inputs": 1,
    "write_report": 2,
    "list_dsms": 1,
    "predict_scene": 2,
}

# Parts of `run_search`. A new version of births starts a new search beside the old one, and trains
# the diagnosis's trials again. A new version of the champion keeps both.
BIRTHS_VERSION = 2
CHAMPION_VERSION = 3
