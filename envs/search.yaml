# The search driver and its workers
channels:
  - conda-forge
dependencies:
  - python=3.11
  - bokeh>=3.1
  - c-compiler
  - cryptography>=41
  - distributed>=2024.10
  - jsonschema>=4.18
  - numpy>=1.26
  - py-opencv>=4.8
  - pytorch>=2.3
  - pyyaml
  - safetensors>=0.4
  - scipy>=1.11
  - zarr>=3.1
