# Every key, with its default. config/README.md is the guide.
$schema: https://json-schema.org/draft/2020-12/schema
type: object
additionalProperties: false
properties:
  scenes: {type: [string, "null"], default: null, minLength: 1}
  results: {type: string, default: results, minLength: 1}
  seed: {type: integer, default: 0, minimum: 0}
  strict: {type: boolean, default: false}

  demo:
    type: object
    additionalProperties: false
    properties:
      size: {type: integer, default: 320, minimum: 48, maximum: 1000}
      scenes: {type: integer, default: 8, minimum: 1, maximum: 2000}
      seed: {type: integer, default: 0, minimum: 0}
      fill_holes: {type: boolean, default: false}

  grid:
    type: object
    additionalProperties: false
    properties:
      cell_size: {type: [number, "null"], default: null, minimum: 0.01}
      isolation_gap: {type: [number, "null"], default: 50.0, minimum: 1}
      fill_pinholes: {type: boolean, default: true}

  reproject:
    type: object
    additionalProperties: false
    properties:
      crs: {type: [string, "null"], default: null}
      geoid: {type: [string, "null"], default: null}

  align:
    type: object
    additionalProperties: false
    properties:
      max_shift: {type: number, default: 20.0, exclusiveMinimum: 0, maximum: 200}

  chips:
    type: object
    additionalProperties: false
    properties:
      size: {type: integer, default: 256, minimum: 8, maximum: 2048}
      min_valid: {type: number, default: 0.5, minimum: 0, maximum: 1}
      block_size: {type: [number, "null"], default: null, minimum: 1}
      split:
        type: object
        additionalProperties: false
        properties:
          train: {type: number, default: 0.6, exclusiveMinimum: 0}
          validation: {type: number, default: 0.2, exclusiveMinimum: 0}
          test: {type: number, default: 0.2, exclusiveMinimum: 0}

  clahe:
    type: object
    additionalProperties: false
    properties:
      clip_limit: {type: number, default: 2.0, exclusiveMinimum: 0}
      tiles: {type: integer, default: 8, minimum: 1, maximum: 64}

  variants:
    type: array
    default: [clahe, global]
    minItems: 1
    items:
      if: {type: string}
      then: {enum: &normalisations [clahe, global, centred]}
      else:
        type: object
        additionalProperties: false
        required: [name]
        properties:
          name:
            <<: &plain
              description: made of letters, digits, dots, hyphens and underscores
              pattern: '^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}(?!\n)$'
            type: string
          normalize: {enum: *normalisations, default: global}
          mask_water: {type: boolean, default: false}
          derived_inputs: {type: boolean, default: true}
          target: {enum: [absolute, gradient, class], default: absolute}
          threshold: {type: number, default: 1.0, exclusiveMinimum: 0}

  training:
    type: object
    additionalProperties: false
    properties:
      crop: {type: integer, default: 16, minimum: 8}
      epochs: {type: integer, default: 1, minimum: 1}
      steps_per_epoch: {type: integer, default: 300, minimum: 1}
      max_gflops: {type: [number, "null"], default: 60.0, exclusiveMinimum: 0}
      frozen_share: {type: number, default: 0.4, minimum: 0, exclusiveMaximum: 1}
      patience: {type: integer, default: 2, minimum: 1}
      validation_chips: {type: [integer, "null"], default: 128, minimum: 1}

  search:
    type: object
    additionalProperties: false
    properties:
      strategy: {enum: [evolution, random, grid], default: evolution}
      births: {type: integer, default: 60, minimum: 1, maximum: 10000000}
      pool: {type: integer, default: 4, minimum: 1}
      initial_population: {type: [integer, "null"], default: null, minimum: 1}
      inherit: {type: boolean, default: true}
      seed: {type: [integer, "null"], default: null, minimum: 0}
      time_limit: {type: [number, "null"], default: null, exclusiveMinimum: 0}
      champion_factor: {type: integer, default: 50, minimum: 1}
      timeout: {type: number, default: 60.0, exclusiveMinimum: 0}
      workers: {type: [integer, "null"], default: null, minimum: 1}
      ranks: {type: [integer, "null"], default: null, minimum: 1}
      scheduler: {type: [string, "null"], default: null}
      worker_wait: {type: number, default: 15.0, exclusiveMinimum: 0}
      preset: {enum: [laptop, paper], default: laptop}
      genes:
        type: object
        default: {}
        additionalProperties: false
        properties:
          depth: {<<: &range {type: array, minItems: 2, maxItems: 2}, items: {type: integer, minimum: 1, maximum: 8}}
          blocks_per_level: &counts {<<: *range, items: &count {type: integer, minimum: 1}}
          bottleneck_blocks: *counts
          layers_per_block: *counts
          growth: *counts
          first_filters: *counts
          first_kernel: &kernels {<<: &options {type: array, minItems: 1}, items: {type: integer, enum: [1, 3, 5, 7, 9]}}
          kernel: *kernels
          dropout: {<<: *range, items: &share {type: number, minimum: 0, exclusiveMaximum: 1}}
          optimizer: {<<: *options, items: {enum: [adamw, rmsprop, sgd]}}
          learning_rate: &rates {<<: *range, items: &rate {type: number, exclusiveMinimum: 0}}
          schedule: &schedules {<<: *options, items: {enum: [constant, cosine, one_cycle]}}
          momentum: {<<: *range, items: *share}
          weight_decay: *rates
          batch_size: {<<: *options, items: *count}
          loss: {<<: *options, items: {enum: [l1, l1_log, l1_root, huber_log, mse]}}
      grid:
        type: object
        additionalProperties: false
        properties:
          learning_rate: {<<: *options, items: *rate, default: [0.0001, 0.001, 0.01]}
          schedule: {<<: *schedules, default: [constant, cosine]}
          batch_size: {<<: *options, items: *count, default: [6, 12]}
          momentum: {<<: *options, items: *share, default: [0.0, 0.9]}
          weight_decay: {<<: *options, items: {type: number, minimum: 0}, default: [0.0, 0.0001]}

  diagnose:
    type: object
    additionalProperties: false
    properties:
      quick: {type: boolean, default: false}
      margin: {type: number, default: 0.05, exclusiveMinimum: 0, exclusiveMaximum: 1}
      confidence: {type: number, default: 0.95, minimum: 0.5, maximum: 0.999}
      runs: {type: integer, default: 6, minimum: 2, maximum: 1000}
      stock_steps: {type: integer, default: 10, minimum: 0}
      most_chips: {type: [integer, "null"], default: 512, minimum: 16}

  cluster:
    type: object
    additionalProperties: false
    properties:
      project: &word {<<: *plain, type: [string, "null"], default: null}
      nodes: {type: integer, default: 1, minimum: 1}
      walltime: {type: integer, default: 120, minimum: 1}
      queue: *word
      worker_per: {enum: [gpu, node], default: gpu}
      gpus_per_node: {type: [integer, "null"], default: null, minimum: 0}
      interface: *word
      node_disk: {type: [string, "null"], default: null, pattern: "^[/$]", description: an absolute path}
