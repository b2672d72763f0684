# `make paper` lays this over paper.yaml: the same story at a laptop's size. See docs/paper.md.
results: results/paper
chips:
  size: 64
  min_valid: 0.5
training:
  crop: 16
  epochs: 1
  steps_per_epoch: 200
  max_gflops: 60
  validation_chips: 64
search:
  preset: laptop
  births: 16
  pool: 4
  initial_population: 8
  champion_factor: 8
  grid:
    learning_rate: [0.0001, 0.001]
    schedule: [constant]
    batch_size: [2]
    momentum: [0, 0.9]
    weight_decay: [0.0001]
diagnose:
  runs: 4
  curves: false
  stock_steps: 0
