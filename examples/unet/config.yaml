# A U-Net against the Tiramisu. In this folder:
#   snakemake -s ../../Snakefile --configfile config.yaml --cores 2
# It runs on the demo's town. Add `scenes: scenes.csv` for your own DSMs.
variants:
  - global
  - name: unet
    network:
      use: nets.py:build
      genes: {width: [4, 12], depth: [1, 2]}
