# Snakemake applies this to every run, above any --profile. Keep it to what all of them need.
rerun-incomplete: true
# After each job Snakemake weighs every ready one, which is quadratic in the number of scenes.
scheduler: greedy
scheduler-subsample: 32
