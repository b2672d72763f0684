"""Makes a search's champion the package's base model.

python -m delemera.model.pack_base CHAMPION_FOLDER
"""

import argparse
import math
from dataclasses import replace

import torch

from delemera.locations import BASE_MODEL
from delemera.model.folder import load_model, save_model
from delemera.model.training_ground import TrainedBlocks
from delemera.targets.mixture import CANDIDATES

# All that real ground gave it: these were chosen on San Fernando, for both of its matchers.
_WIDER = 2.0
_FLOOR_METRES = 0.6
_SCENE_FACTOR = 1.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("champion")
    model = load_model(parser.parse_args().champion)
    # Real heights scatter more than generated ones. Wider logistics tell every read-out so.
    widths = slice(2 * len(CANDIDATES), 3 * len(CANDIDATES))
    with torch.no_grad():
        model.network.get_parameter("head.bias")[widths] += math.log(_WIDER)
    assert model.description.bound is not None
    bound = replace(
        model.description.bound,
        test_coverage=None,
        factor=1.0,
        corrected_factor=1.0,
        floor=_FLOOR_METRES,
        scene_factor=_SCENE_FACTOR,
    )
    # No real DSM lies on generated ground.
    nowhere = TrainedBlocks(1, [])
    description = replace(model.description, bound=bound, trained_blocks=nowhere, is_base=True)
    save_model(BASE_MODEL, description, model.network, model.code_folder)


if __name__ == "__main__":
    main()
