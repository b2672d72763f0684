# The paper's settings. docs/paper.md says which values it states and which are ours.
# Add your own `scenes:` and `cluster: {project: ...}` in a second file:
#   snakemake --profile summit --configfile config/paper.yaml mine.yaml
reproject:
  crs: EPSG:4326
align:
  resampling: nearest
chips:
  size: 256
  min_valid: 1.0 # "Samples with missing data were removed"
variants: # the paper's story, in its order
  - {name: stock, derived_inputs: false, normalize: clahe, strategy: grid}
  - {name: clahe, derived_inputs: false}
  - {name: global, derived_inputs: false}
  - {name: dry, derived_inputs: false, mask_water: true}
  - {name: gradient, derived_inputs: false, mask_water: true, target: gradient}
  - {name: class, derived_inputs: false, mask_water: true, target: class}
  # Past the paper: one search that may find the remedies by itself.
  - name: exploring
    derived_inputs: false
    normalize: clahe
    explore: [normalize, inputs, mask_water, target]
training:
  crop: 256
  epochs: 20
  steps_per_epoch: 200
  max_gflops: null
  frozen_share: 0
  patience: 3
  validation_chips: 512
search:
  strategy: evolution
  begin_in_middle: false
  inherit: false # every birth starts from random weights
  stop_hopeless: false
  preset: paper
  births: 2000
  fill: true # or most nodes would wait for hours, for the last births and the champion
  pool: 92
  initial_population: 92
  champion_factor: 3
  timeout: 1440 # a slow birth goes on in the next job
diagnose:
  stock_steps: 4000
cluster:
  nodes: 92 # the fewest that Summit's batch queue gives 12 hours
  walltime: 720
  worker_per: node
