"""`delemera fix`: the findings' patches, applied to a copy of the config and the table."""
