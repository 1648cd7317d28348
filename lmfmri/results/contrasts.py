"""The comparisons of the paper that a set of results allows, found from the models' settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from lmfmri.errors import InputError
from lmfmri.results.records import Result
from lmfmri.scoring.design import Design

_FAMILY_PAIRS = [("lstm", "glove"), ("bert", "lstm"), ("bert", "gpt2"), ("gpt2", "lstm")]
_SHARED = ("layers", "width", "corpus", "seed", "recipe")


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of models' scores. `kind` names the figure that it belongs to."""

    kind: str
    title: str
    weights: dict[str, int]


def twin_of(result: Result) -> str:
    return str(result.id.twin())


def twins(results: Sequence[Result]) -> list[Result]:
    """Return the models whose untrained twin is among the results."""
    names = {result.model for result in results}
    return [result for result in results if not result.id.untrained and twin_of(result) in names]


def check_pairs(pairs: Sequence[tuple[str, str]], results: Sequence[Result]) -> None:
    names = {result.model for result in results}
    if unknown := sorted({name for pair in pairs for name in pair} - names):
        raise InputError(
            f"A contrast names {', '.join(map(repr, unknown))}; the models are "
            f"{', '.join(sorted(names)) or 'none'}."
        )


def find_contrasts(results: list[Result], asked: tuple[tuple[str, str], ...]) -> list[Contrast]:
    results = sorted(results, key=lambda result: result.model)
    paired = [result.model for result in twins(results)]
    contrasts = [_difference("asked", a, b) for a, b in asked]
    contrasts += [_difference("training", each.model, twin_of(each)) for each in twins(results)]

    own = [r for r in results if r.checkpoint and r.trained and r.params.get("chosen", True)]
    for a, b in product(own, own):
        if (a.family, b.family) in _FAMILY_PAIRS and _alike(a, b, _SHARED):
            contrasts.append(_difference("families", a.model, b.model))
            if a.model in paired and b.model in paired and b.family == "lstm":
                weights = {a.model: 1, twin_of(a): -1, b.model: -1, twin_of(b): 1}
                title = f"training of {a.model} − training of {b.model}"
                contrasts.append(Contrast("interaction", title, weights))
                if a.family == "gpt2":
                    contrasts.append(_difference("untrained", twin_of(b), twin_of(a)))
        corpora = (a.params["corpus"], b.params["corpus"])
        if (
            a.family == b.family
            and corpora == ("full", "wikipedia")
            and _alike(a, b, ("layers", "width", "seed", "recipe", "origin"))
        ):
            contrasts.append(_difference("corpus", a.model, b.model))

    published = [result for result in results if result.trained and not result.checkpoint]
    pairs = [(a, b) for a, b in product(own, published) if a.family == b.family and _alike(a, b)]
    return contrasts + [_difference("published", a.model, b.model) for a, b in pairs]


def comparable_group(results: Sequence[Result]) -> list[Result]:
    """Return one model per family that has a twin, at one depth: two layers, if it can."""
    paired = [r for r in twins(results) if r.family != "glove"]
    groups = [list({b.family: b for b in paired if _alike(a, b, _SHARED)}.values()) for a in paired]
    best = max(groups, key=lambda g: (len(g), g[0].params.get("layers") == 2), default=[])
    return sorted(best, key=lambda result: result.model) if len(best) > 1 else []


def _alike(a: Result, b: Result, keys: tuple[str, ...] = ()) -> bool:
    """Whether two models have the same design, and agree in those `keys` that both have."""
    shared = {*keys, *Design.model_fields} & a.params.keys() & b.params.keys()
    has_recipes = "recipe" in keys and "glove" not in (a.family, b.family)
    same_recipe = not has_recipes or a.params.get("recipe") == b.params.get("recipe")
    return same_recipe and all(a.params[key] == b.params[key] for key in shared)


def _difference(kind: str, a: str, b: str) -> Contrast:
    return Contrast(kind, f"{a} − {b}", {a: 1, b: -1} if a != b else {a: 0})
