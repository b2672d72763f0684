# One row of the scene table. Every cell is text, and an empty cell is absent.
# docs/inputs.md is the guide. Other columns are allowed, and ignored.
$schema: https://json-schema.org/draft/2020-12/schema
type: object
required: [id, dsm]
properties:
  id: {type: string}
  dsm: {type: string}
  truth: {type: string}
  left: {type: string}
  right: {type: string}
  water: {type: string}
  site: {type: string}
  dsm_crs: {type: string}
  truth_crs: {type: string}
  dsm_z_unit: {type: string}
  truth_z_unit: {type: string}
  dsm_nodata: &number
    type: string
    description: a plain number such as -9999, or nan
    pattern: '^([-+]?(\d+(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)([eE][-+]?\d+)?|[nN][aA][nN])$'
  truth_nodata: *number
