# Which of three steps costs skill? In this folder:
#   snakemake -s ../../Snakefile --configfile config.yaml --cores 2
# It runs on the demo's town. Add `scenes: scenes.csv` for your own DSMs.
diagnose: {quick: true}
variants:
  - name: mine
    steps:
      - steps.py:fill_orthos
      - {use: "steps.py:ClipHeights", with: {low: 0.1, high: 99.9}}
      - {use: "steps.py:stretch", with: {low: 2, high: 98}}
