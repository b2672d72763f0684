# The demo. These settings apply only to a run whose own config names no `scenes`.
chips:
  size: 64
variants: [clahe, global, centred]
search:
  births: 12
  pool: 3
  initial_population: 4
  champion_factor: 3
diagnose:
  runs: 4
