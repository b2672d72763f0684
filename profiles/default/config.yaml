# Snakemake applies this to every run, above any --profile. Keep it to what all of them need.
rerun-incomplete: true
