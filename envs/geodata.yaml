# grid, reproject, align, errors and the audit
channels:
  - conda-forge
dependencies:
  - python=3.11
  - affine>=2.4
  - annotated-types>=0.6
  - charset-normalizer>=3.3
  - jsonschema>=4.18
  - laspy>=2.5
  - lazrs-python
  - numpy>=1.26
  - pydantic>=2.7
  - pyogrio>=0.9
  - pyproj>=3.6
  - pyyaml>=6
  - rasterio>=1.4
  - scipy>=1.11.3
  - shapely>=2
  - sqlite>=3.45 # the solver may otherwise pick a build from 2020, which breaks GDAL
  - typing_extensions>=4.7
