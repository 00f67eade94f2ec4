"""The base of every configuration and recipe."""

import ipaddress
from collections.abc import Callable, Mapping, Sequence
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
            raise SettingError(f"{source}: {_faults(error, lambda _: True)}") from None

    @classmethod
    def check_keys(cls, changes: Mapping[str, Any], source: object) -> None:
        """Check each value alone, for changes whose other settings are not known yet."""
        try:
            cls.model_validate(changes)
        except ValidationError as error:
            if faults := _faults(error, lambda kind: kind != "value_error"):
                raise SettingError(f"{source}: {faults}") from None


def one_of(option: str, value: object, choices: Sequence[str]) -> str | None:
    if value is None:
        return None
    if (name := str(value).lower().removeprefix("torch.")) not in choices:
        raise SettingError(f"{option} must be one of {', '.join(choices)}, not {value!r}")
    return name


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `changes`, table by table."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def _faults(error: ValidationError, counts: Callable[[str], bool]) -> str:
    faults = []
    for fault in error.errors():
        if counts(fault["type"]):
            key = ".".join(map(str, fault["loc"]))
            reason = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
            reason = reason.removeprefix("Value error, ")
            faults.append(f"{key}: {reason}" if key else reason)
    return "; ".join(faults)


def is_loopback(host: str) -> bool:
    """Whether a host that the user has named is this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
