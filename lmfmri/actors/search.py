"""Searches: trainings that are drawn from Ray Tune's search spaces."""

from typing import Any

import numpy as np

from lmfmri.errors import InputError
from lmfmri.training.settings import Training, grid

_MOST_SAMPLES = 10_000
# Losses under two values of one of these are of different things, and cannot choose between them.
_CHANGE_THE_LOSS = ("family", "vocabulary", "corpus", "config", "start")


def search(*, samples: int = 8, **settings: Any) -> list[Training]:
    """Return that many trainings, with the settings that are Ray Tune search spaces drawn.

    ASHA stops the worse ones early, and the one with the lowest validation loss is marked as
    chosen. The first draws are the same however many are asked for. Settings that are lists are
    crossed as in `grid`, and each combination is a search of its own.
    """
    from ray.tune.search.sample import Domain

    settings = {key: _listed(value) for key, value in settings.items()}
    spaces = {key: value for key, value in settings.items() if isinstance(value, Domain)}
    if not isinstance(samples, int) or not 1 <= samples <= _MOST_SAMPLES:
        raise InputError(f"search: samples must be from 1 to {_MOST_SAMPLES:,}; found {samples!r}.")
    if not spaces:
        raise InputError("search: no setting is a search space, such as tune.loguniform(1e-4, 1).")
    if unfair := [key for key in spaces if key in _CHANGE_THE_LOSS]:
        raise InputError(
            f"search: losses cannot be compared across {unfair[0]}. Give its values as a list."
        )
    fixed = {key: value for key, value in settings.items() if key not in spaces}
    found: dict[str, Training] = {}
    for number in range(samples):
        drawn = _draw(spaces, fixed, number)
        if drawn != _draw(spaces, fixed, number):
            raise InputError("search: a space draws anew each time, so no run could resume.")
        for each in grid(**fixed, **drawn):
            name = f"{each.name}-search"
            named = each.model_copy(update={"search": name, "name": f"{name}{number}"})
            found.setdefault(repr([name, each.key_fields()]), named)  # a repeated draw counts once
    return list(found.values())


def _listed(value: Any) -> Any:
    """Return the values of a `tune.grid_search`, and anything else as it is."""
    is_grid = isinstance(value, dict) and "grid_search" in value
    return list(value["grid_search"]) if is_grid else value


def _draw(spaces: dict[str, Any], fixed: dict[str, Any], number: int) -> dict[str, Any]:
    """Each setting has a stream of its own, so that adding one changes no other's draws."""
    drawn: dict[str, Any] = {}
    for key, space in spaces.items():
        rng = np.random.default_rng([number, *key.encode()])
        value = space.sample(fixed | drawn, random_state=rng)
        value = value.item() if isinstance(value, np.generic) else value
        # Rounded, so that another machine's last digit cannot change the training's key.
        drawn[key] = float(f"{value:.6g}") if isinstance(value, float) else value
    return drawn
