"""Any causal or masked Hugging Face architecture. Its recipe is in `lmfmri.training.hub`."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lmfmri.corpus.tokens import PLAIN_TOKENIZER, TokenSet
from lmfmri.store import Store
from lmfmri.training.families.family import Family, Size

if TYPE_CHECKING:
    from lmfmri.training.recipe import Recipe
    from lmfmri.training.settings import Training

_FIXED_BY_WEIGHTS = ("layers", "width", "vocabulary")
# Published weights are spoilt by the rates that suit random ones.
_CONTINUING_RATES = {"paper": 1e-4, "fast": 1e-3}


class Hub(Family):
    """The architecture of a `config` from scratch, or the weights of a `start` trained further."""

    name, title, colour = "hub", "Hugging Face", "#56B4E9"

    @property
    def noun(self) -> str:
        return "network"

    def defaults_for(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        defaults = dict(super().defaults_for(given))
        if given.get("start"):
            defaults["learning_rate"] = _CONTINUING_RATES.get(str(given.get("recipe", "paper")))
        return defaults

    def at_laptop_size(self, settings: Training) -> Mapping[str, Any]:
        small = super().at_laptop_size(settings)
        if not settings.start:
            return {**small, "layers": 2}
        return {key: small[key] for key in ("epochs", "batch_size", "accumulation", "context")}

    def check(self, settings: Training) -> None:
        if (settings.config is None) == (settings.start is None):
            raise ValueError('family="hub" needs either a config or a start')
        given = [key for key in _FIXED_BY_WEIGHTS if key in settings.model_fields_set]
        if settings.start and given and not settings.origin:
            raise ValueError(f"a start has its own {given[0]}; give a config to change that")

    def resolve(self, settings: Training, store: Store) -> Training:
        from lmfmri.training.architectures import resolve

        return resolve(settings, store)

    def prepare(self, settings: Training, store: Store) -> None:
        from lmfmri.models.networks import read_tokenizer

        origin = settings.origin
        if origin is None or store.has(origin.key):
            return
        with store.publish(origin.key) as draft:
            for name in origin.files:
                shutil.copyfile(origin.folder / name, draft / name)
            if origin.published:
                plain = read_tokenizer(origin.folder).backend_tokenizer
                plain.no_truncation()
                plain.no_padding()
                plain.save(str(draft / PLAIN_TOKENIZER))

    def recipe(self) -> type[Recipe]:
        from lmfmri.training.hub import HubRecipe

        return HubRecipe

    def localised(self, settings: Training, store: Store) -> Training:
        origin = settings.origin
        if origin is None or not store.has(origin.key):
            return settings
        return settings.model_copy(
            update={"origin": replace(origin, folder=store.path(origin.key))}
        )

    def size(self, settings: Training) -> Size:
        if settings.origin is None:
            return super().size(settings)
        attention_bytes = 12 * settings.heads * settings.context
        return Size.of_network(settings, settings.origin.n_parameters, attention_bytes)

    def other_entries(
        self, settings: Training, tokens: TokenSet, n_tokens: float = 0
    ) -> dict[str, float]:
        origin = settings.origin
        return {origin.key: 4 * origin.n_parameters * bool(settings.start)} if origin else {}
