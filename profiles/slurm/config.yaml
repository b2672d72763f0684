# Set the project, nodes and wall time under `cluster` in your config. See docs/clusters.md.
# This names the site. The Snakefile cannot see the executor's settings while it is parsed.
set-resource-scopes:
  site_slurm: local
executor: cluster-generic
cluster-generic-submit-cmd: delemera-submit
cluster-generic-status-cmd: delemera-status
cluster-generic-cancel-cmd: delemera-cancel
cluster-generic-cancel-nargs: 100
jobs: 90 # below the usual limit of 100 a user
cores: 16 # of one node
local-cores: 2
latency-wait: 60
max-status-checks-per-second: 2
rerun-incomplete: true
# Data jobs are packed onto whole nodes. Planning slows with the cube of a group's size.
scheduler: greedy
groups:
  generate_lidar: demo
  generate_stereo: demo
  grid_lidar: sites
  reproject_truth: scenes
  align_truth: scenes
  map_errors: scenes
  fit_normalization: variants
  predict_scene: predictions
  assess_scene: accuracy
group-components:
  demo: 16
  sites: 16
  scenes: 48
  variants: 16
  predictions: 16
  accuracy: 48
