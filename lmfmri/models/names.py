"""A model's name, taken apart. This is the only place that parses one."""

import re
from dataclasses import dataclass, replace
from typing import Self

_UNTRAINED = "untrained:"
_SEED = re.compile(r"(.*)#(0|[1-9]\d{0,8})", re.DOTALL)
_DESIGN = re.compile(r"(.*) \[(\w+=[^][]*)\]", re.DOTALL)


@dataclass(frozen=True)
class ModelId:
    """The parts of a name such as "untrained:gpt2#3 [hrf=fir]", which `str` gives back.

    `seed` is None unless the name has one, and `design` is empty unless a sweep has several.
    """

    base: str
    untrained: bool = False
    seed: int | None = None
    design: str = ""

    @classmethod
    def parse(cls, name: str) -> Self:
        """Read the name of a model, as a user gives it."""
        whole = cls(name.removeprefix(_UNTRAINED), name.startswith(_UNTRAINED))
        if match := _SEED.fullmatch(whole.base):
            seeded = replace(whole, base=match[1], seed=int(match[2]))
            return seeded if seeded.is_drawn else whole
        return whole

    @classmethod
    def parse_row(cls, name: str) -> Self:
        """Read the name of a result, which may end in its design."""
        match = _DESIGN.fullmatch(name)
        return replace(cls.parse(match[1]), design=match[2]) if match else cls.parse(name)

    @property
    def is_drawn(self) -> bool:
        """Whether its weights are drawn at random, so that it takes a seed."""
        return self.untrained or self.base == "random"

    def twin(self) -> Self:
        return replace(self, untrained=True)

    def trained(self) -> Self:
        return replace(self, untrained=False, seed=None)

    def with_seed(self, seed: int | None) -> Self:
        return replace(self, seed=seed)

    def with_design(self, design: str) -> Self:
        return replace(self, design=design)

    def __str__(self) -> str:
        name = _UNTRAINED + self.base if self.untrained else self.base
        name = name if self.seed is None else f"{name}#{self.seed}"
        return f"{name} [{self.design}]" if self.design else name
