"""The base of every settings class: frozen, closed to unknown keys, with readable errors."""

import difflib
import reprlib
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from lmfmri.errors import InputError

if TYPE_CHECKING:  # mypy cannot follow a computed base class
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


class _Checked(ModelMetaclass):
    """Rewords errors at the outermost call only, so nested settings keep their location."""

    def __call__(cls, *args: Any, **values: Any) -> Any:
        try:
            return super().__call__(*args, **values)
        except ValidationError as error:
            raise InputError(f"{cls.__name__}: {explain(error)}") from None


class Settings(BaseModel, metaclass=_Checked):
    """Validated when created; a mistake raises `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and (
            unknown := [k for k in values if k not in cls.model_fields]
        ):
            close = difflib.get_close_matches(str(unknown[0]).lower(), cls.model_fields, n=1)
            known = f"known keys are {', '.join(cls.model_fields)}"
            hint = f"did you mean {close[0]!r}?" if close else known
            raise ValueError(f"unknown key {unknown[0]!r}; {hint}")
        return values


def explain(error: ValidationError) -> str:
    """Say in one line what is wrong and where. List items are counted from one."""
    problems = []
    for item in error.errors():
        place = " ".join(f"#{p + 1}" if isinstance(p, int) else p for p in item["loc"])
        message = item["msg"].removeprefix("Value error, ")
        if item["type"] not in ("value_error", "missing"):
            message += f" (found {reprlib.repr(item['input'])})"
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems)
