"""Moving the truth onto a DSM."""
