"""In a wheel this is scripts/delemera.py, and stands where a checkout has the library.

A job in a conda environment finds the library by it, without the other packages installed with it.
"""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

_spec = spec_from_file_location("delemera", Path(__file__).resolve().parents[2] / "__init__.py")
assert _spec is not None and _spec.loader is not None
sys.modules["delemera"] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules["delemera"])
