# One row of the scene table. Every cell is text, and an empty cell is absent.
# docs/inputs.md is the guide. Each `band_NAME` column names a raster, and others are ignored.
$schema: https://json-schema.org/draft/2020-12/schema
type: object
required: [id, dsm]
dependentRequired: {align_dx: [align_dy], align_dy: [align_dx]}
properties:
  id: {type: string}
  dsm: {type: string}
  truth: {type: string}
  error_map: {type: string}
  left: {type: string}
  right: {type: string}
  water: {type: string}
  site: {type: string}
  split: {type: string}
  dsm_crs: {type: string}
  truth_crs: {type: string}
  dsm_z_unit: {type: string}
  truth_z_unit: {type: string}
  dsm_band: {type: string}
  truth_band: {type: string}
  dsm_nodata: &number
    type: string
    description: a plain number such as -9999, or nan
    pattern: '^([-+]?(\d+(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)([eE][-+]?\d+)?|[nN][aA][nN])$'
  truth_nodata: *number
  error_map_z_unit: {type: string}
  error_map_band: {type: string}
  error_map_nodata: *number
  dsm_pixel_size:
    type: string
    description: a plain number of metres above 0, such as 0.5
    pattern: '^(?=[^eE]*[1-9])\+?(\d{1,6}([.,]\d{0,20})?|\.\d{1,20})([eE][-+]?0*\d)?$'
  exclude: {type: string}
  classes: {type: string}
  align_dx: &metres
    type: string
    description: a plain number of metres, such as -2.5
    pattern: '^[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d{1,2})?$'
  align_dy: *metres
  align_remove:
    type: string
    description: some of tilt, rotation and scale, or none
    pattern: '(?i)^(none|\[?((tilt|rotation|scale)[\s,;+]*)+\]?)$'
