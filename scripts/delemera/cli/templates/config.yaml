# Settings for `delemera run`. A line such as `#seed: 0` shows a default: remove the # to change it.
# Every key is in config/README.md, in delemera's repository. Paths start at this folder.

# A row for each stereo DSM. One with a `truth` (LiDAR) is trained on, and one without is rated.
# Remove this line to run the generated demo.
scenes: scenes.csv

#results: results

# The seed chooses the test ground. Compare variants over seeds 0 to 4.
#seed: 0

# Whether a bad scene stops the run, or is skipped with a warning.
#strict: false

# A chip's side in pixels, and the share of it that must have a known error.
# Smaller chips give a small site more test blocks. `delemera run check` says if there are enough.
#chips:
#  size: 256
#  min_valid: 0.5

# Each variant gets its own search and model. A `surface` model rates, corrects and fuses DSMs.
# `start: base` begins from the model that comes with delemera, and `others` reads overlapping DSMs.
# A bare name is a normalisation, for a model that only rates: clahe, global, centred or local.
variants: [local]

# To test on whole sites or scenes, and not on a fifth of the ground, name them here.
#hold_out:
#  sites: []
#  scenes: []

# How many networks are trained, and how many are kept to breed from.
# The `laptop` preset suits a CPU. `paper` has the paper's large networks, for GPUs.
#search:
#  births: 24
#  pool: 4
#  preset: laptop

# Quick mode asks whether the data can be learned, in minutes and with no search.
#diagnose:
#  quick: false

# For `--profile summit`, `frontier` or `slurm`: the project to charge, and each search's nodes and minutes.
#cluster:
#  project: null
#  nodes: 1
#  walltime: 120
