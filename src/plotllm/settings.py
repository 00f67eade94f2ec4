"""The base of every configuration and recipe."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from plotllm.errors import SettingError


class Settings(BaseModel):
    """Immutable, typed, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: object) -> Self:
        """Build from values that `source` holds, naming it and the key in any error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = [
                f"{'.'.join(map(str, fault['loc'])) or 'settings'}: "
                + ("unknown key" if fault["type"] == "extra_forbidden" else fault["msg"])
                for fault in error.errors()
            ]
            raise SettingError(f"{source}: {'; '.join(faults)}") from None
