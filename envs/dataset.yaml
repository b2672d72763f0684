# chips, normalize, check, the verdict and the demo
channels:
  - conda-forge
dependencies:
  - python=3.11
  - laspy>=2.5
  - lazrs-python
  - numpy>=1.26
  - pydantic>=2.7
  - pyogrio>=0.9
  - pyproj>=3.6
  - rasterio>=1.4
  - scipy>=1.11
  - shapely>=2
  - sqlite>=3.45 # the solver may otherwise pick a build from 2020, which breaks GDAL
  - jsonschema>=4.18
  - py-opencv>=4.8
  - pyyaml
  - zarr>=3.1
