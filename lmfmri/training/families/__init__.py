"""The families of model that a sweep can train. See docs/families.md to add one."""

from lmfmri.training.families import bert, glove, gpt2, hub, lstm
from lmfmri.training.families.family import Family

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (glove.Glove(), lstm.Lstm(), gpt2.Gpt2(), bert.Bert(), hub.Hub())
}
