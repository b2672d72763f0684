# A quick verdict on a folder of ready-made pairs. docs/pairs.md explains it. In this folder:
#   python make_pairs.py chips
#   delemera init . --pairs chips
#   delemera run
scenes: scenes.csv
chips:
  size: 64 # the side of a pair
variants: [global]
diagnose:
  quick: true
