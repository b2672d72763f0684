"""coregister.py DSM TRUTH ALIGNED ERRORS SHIFT: xdem's Nuth and Kääb, with its defaults."""

import json
import sys
from pathlib import Path

import xdem

dsm_path, truth_path, aligned_path, errors_path, shift_path = sys.argv[1:]
dsm, truth = xdem.DEM(dsm_path), xdem.DEM(truth_path)
method = xdem.coreg.NuthKaab().fit(dsm, truth, random_state=0)
aligned = method.apply(truth)
options = {"COMPRESS": "DEFLATE", "ZLEVEL": "1"}
aligned.to_file(aligned_path, co_opts=options)
(dsm - aligned).to_file(errors_path, co_opts=options)
found = method.meta["outputs"]["affine"]
Path(shift_path).write_text(json.dumps({f"d{a}": float(found[f"shift_{a}"]) for a in "xyz"}))
