# The search driver and its workers. docs/clusters.md says which torch this solves to
channels:
  - conda-forge
dependencies:
  - python=3.11
  - affine>=2.4
  - annotated-types>=0.6
  - bokeh>=3.1
  - c-compiler
  - charset-normalizer>=3.3
  - cryptography>=41
  - distributed>=2024.10
  - lightgbm>=4.1
  - numpy>=1.26
  - platformdirs>=4
  - psutil>=5.8
  - py-opencv>=4.8
  - pydantic>=2.7
  - pyogrio>=0.9
  - pyproj>=3.6
  - pytorch>=2.3
  - pyyaml>=6
  - rasterio>=1.4
  - safetensors>=0.4
  - scipy>=1.11.3
  - shapely>=2
  - sqlite>=3.45 # the solver may otherwise pick a build from 2020, which breaks GDAL
  - tqdm>=4.66
  - typing_extensions>=4.7
  - zarr>=3.1
