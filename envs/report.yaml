# figures and the report
channels:
  - conda-forge
dependencies:
  - python=3.11
  - jinja2>=3.1
  - matplotlib-base>=3.8
  - numpy>=1.26
  - py-opencv>=4.8
  - pyproj>=3.6
  - pyyaml
  - rasterio>=1.4
  - scipy>=1.11
  - sqlite>=3.45 # the solver may otherwise pick a build from 2020, which breaks GDAL
  - zarr>=3.1
