# What `delemera run --quick` adds: a verdict from a few small networks, with no search.
diagnose:
  quick: true
