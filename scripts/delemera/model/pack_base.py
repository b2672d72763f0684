"""Makes a search's champion the package's base model.

python -m delemera.model.pack_base CHAMPION_FOLDER
"""

import argparse
import math
from dataclasses import replace

from delemera.dataset.trained_blocks import TrainedBlocks
from delemera.locations import BASE_MODEL
from delemera.model.calibration import OutputShifts
from delemera.model.folder import load_model, save_model
from delemera.targets.mixture import CANDIDATES

# All that real ground gave it. These were chosen on San Fernando, whose pixels are under a metre.
_WIDER = 2.0
_LEANING = {
    "lowest": 2.0,
    "low": 1.0,
    "eroded": 1.0,
    "dilated": -1.0,
    "high": -1.0,
    "highest": -2.0,
}
_FLOOR_METRES = 0.4
_SCENE_FACTOR = 1.3
# With it, the interval also holds for that site's second matcher.
_SITE_FACTOR = 1.5
_FINE_PIXEL_METRES = 1.0


def _output_shifts() -> OutputShifts:
    """Real matchers fatten buildings more than ours, and their heights scatter more."""
    weights = [_LEANING.get(name, 0.0) for name in CANDIDATES]
    nudges = [0.0] * len(CANDIDATES)
    widths = [math.log(_WIDER)] * len(CANDIDATES)
    regression = [0.0]
    return OutputShifts(weights + nudges + widths + regression, _FINE_PIXEL_METRES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("champion")
    model = load_model(parser.parse_args().champion)
    assert model.description.bound is not None
    bound = replace(
        model.description.bound,
        test_coverage=None,
        factor=1.0,
        corrected_factor=1.0,
        floor=_FLOOR_METRES,
        scene_factor=_SCENE_FACTOR,
        site_factor=_SITE_FACTOR,
    )
    description = replace(
        model.description,
        bound=bound,
        # No real DSM lies on generated ground.
        trained_blocks=TrainedBlocks(1, []),
        is_base=True,
        output_shifts=_output_shifts(),
    )
    save_model(BASE_MODEL, description, model.network, model.code_folder)


if __name__ == "__main__":
    main()
