# Snakemake applies this to every run, above any --profile. Keep it to what all of them need.
rerun-incomplete: true
# After each job Snakemake weighs every ready one, which is quadratic in the number of scenes.
scheduler: greedy
scheduler-subsample: 32
# A change to a conda environment reruns nothing, as with any other upgrade of a dependency.
rerun-triggers: [mtime, params, input, code]
