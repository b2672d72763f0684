# predict
channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy>=1.26
  - py-opencv>=4.8
  - pyproj>=3.6
  - pytorch>=2.3
  - rasterio>=1.4
  - safetensors>=0.4
  - scipy>=1.11
  - sqlite>=3.45 # the solver may otherwise pick a build from 2020, which breaks GDAL
  - zarr>=3.1
