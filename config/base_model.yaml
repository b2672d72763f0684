# `make base-model` generates the ground, runs this in its folder, and packs the champion.
scenes: ground/scenes.csv
seed: 0
chips:
  size: 64
  min_valid: 0.25
  # Each site lies in one block, whatever its pixels.
  block_size: 1250
  # Real sites are its test, so nearly all of the generated ground trains.
  split: {train: 0.88, validation: 0.09, test: 0.03}
variants:
  - {name: base, target: surface, inputs: [dsm, left, right, others]}
training: {crop: 32, steps_per_epoch: 1000, max_gflops: 300, frozen_share: 0.3}
# One fixed network, trained for 12 TFLOP.
search:
  strategy: random
  births: 1
  workers: 1
  champion_factor: 40
  genes:
    depth: [2, 2]
    blocks_per_level: [1, 1]
    bottleneck_blocks: [1, 1]
    layers_per_block: [2, 2]
    growth: [10, 10]
    first_filters: [32, 32]
    first_kernel: [1]
    dropout: [0, 0]
    optimizer: [adamw]
    learning_rate: [0.008, 0.008]
    schedule: [one_cycle]
    momentum: [0.9, 0.9]
    weight_decay: [0.01, 0.01]
    batch_size: [8]
    loss: [l1_log]
