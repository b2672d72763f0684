"""Makes a search's champion the package's base model.

python -m delemera.model.pack_base CHAMPION_FOLDER
"""

import argparse
from dataclasses import replace

from delemera.locations import BASE_MODEL
from delemera.model.folder import load_model, save_model

# All that real ground gave it. `benchmarks.surface` measures these on San Fernando.
_CALIBRATION = {"factor": 1.0, "corrected_factor": 1.0, "scene_factor": 1.2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("champion")
    model = load_model(parser.parse_args().champion)
    description = model.description
    assert description.bound is not None
    description = replace(
        description,
        bound=replace(description.bound, test_coverage=None, **_CALIBRATION),  # type: ignore[arg-type]
        # No real DSM lies on generated ground.
        trained_blocks=replace(description.trained_blocks, names=[])
        if description.trained_blocks
        else None,
        is_base=True,
    )
    save_model(BASE_MODEL, description, model.network, model.code_folder)


if __name__ == "__main__":
    main()
