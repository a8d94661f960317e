"""Declaring config fields: each one's default, range and help, and when it is read."""

import ast
import dataclasses
import difflib
import math
import os
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from video_jax.errors import InputError

Rule = tuple[Callable[[Any], bool], str]  # a predicate, and its description
Values = Mapping[str, Any]  # by dotted field name

ANY: Rule = (lambda value: True, "")
POSITIVE: Rule = (lambda value: 0 < value < math.inf, "above 0")
NOT_NEGATIVE: Rule = (lambda value: 0 <= value < math.inf, "0 or more")
FRACTION: Rule = (lambda value: 0 <= value <= 1, "from 0 to 1")
BELOW_ONE: Rule = (lambda value: 0 <= value < 1, "0 or more, and below 1")
SEED: Rule = (lambda value: 0 <= value < 2**31, "from 0 to 2**31 - 1")

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def one_of(*choices: object) -> Rule:
    """Return the rule that a value is one of `choices`."""
    return (lambda value: value in choices, "one of " + ", ".join(map(repr, choices)))


def between(minimum: float, maximum: float) -> Rule:
    """Return the rule that `minimum` <= value <= `maximum`."""
    return (lambda value: minimum <= value <= maximum, f"from {minimum} to {maximum}")


def zero_or(rule: Rule) -> Rule:
    """Return the rule that a value is 0 or satisfies `rule`."""
    return (lambda value: value == 0 or rule[0](value), f"0, or {rule[1]}")


class DependentDefault(NamedTuple):
    """A default that depends on the value of the field named `source`."""

    source: str
    by_value: Mapping[Any, Any]


class Field(NamedTuple):
    """One config field. Its type is that of its default.

    Attributes:
        default: The value in the default preset.
        help: What `--list-fields` prints.
        rule: The valid values.
        requires: The values that other fields must have for this one to be read. Otherwise a
            config omits it, and setting it is an error.
    """

    default: Any
    help: str
    rule: Rule = ANY
    requires: Mapping[str, tuple[Any, ...]] = {}

    def get_default(self, values: Values) -> Any:
        """Return the default, given the `values` of the other fields."""
        if isinstance(self.default, DependentDefault):
            return self.default.by_value.get(values[self.default.source])
        return self.default

    def find_unmet_requirement(self, values: Values) -> str | None:
        """Return the name of a field whose value in `values` leaves this one unread."""
        return next(
            (name for name, valid in self.requires.items() if values[name] not in valid), None
        )


@dataclasses.dataclass(frozen=True)
class Schema:
    """The fields of one kind of run.

    Attributes:
        kind: The `kind` in `run.json`.
        package: The package whose code trains it.
        fields: The fields by dotted name.
        replacements: For each removed field, what to write instead.
    """

    kind: str
    package: str
    fields: Mapping[str, Field]
    replacements: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def override(self, config: ConfigDict | Values, overrides: Values) -> ConfigDict:
        """Return a locked copy of `config` with `overrides`, which holds the fields that are read.

        Missing fields get their defaults, and text is converted to each field's type. A dependent
        default follows its source, unless `config` or `overrides` sets another value.

        Raises:
            InputError: If a field is unknown, breaks its rule, or is set but would not be read.
        """
        original, overrides = flatten(config), flatten(overrides)
        for name in (*original, *overrides):
            self._require_field(name)
        before = self._complete(original)
        retained = {
            name: value
            for name, value in original.items()
            if before[name] != self.fields[name].get_default(before)
        }
        values = self._complete(retained | overrides)
        result = ConfigDict()
        for name, field in self.fields.items():
            if not (source := field.find_unmet_requirement(values)):
                _set_nested(result, name, values[name])
            elif name in overrides or (name in retained and field.find_unmet_requirement(before)):
                valid = " or ".join(map(str, field.requires[source]))
                raise InputError(
                    f"config.{name}: is not read with config.{source}={values[source]}."
                    f" Remove it, or set config.{source} to {valid}."
                )
        return result.lock()

    def restore(self, stored: Values) -> ConfigDict:
        """Return the `stored` config of a run. A missing field raises KeyError."""
        values = flatten(stored)
        for name in values:
            self._require_field(name)
        fields = self.fields.items()
        return self.override(
            {
                name: values[name]
                for name, field in fields
                if not field.find_unmet_requirement(values)
            },
            {},
        )

    def format_fields(self, config: ConfigDict) -> str:
        """List each field of `config` with its value, its help and its valid values."""
        lines, values = [], flatten(config)
        for name in (name for name in self.fields if name in values):
            field, value = self.fields[name], values[name]
            text = field.help + (f" Must be {field.rule[1]}." if field.rule[1] else "")
            lines += [
                f"--config.{name}={value!r}",
                textwrap.indent(textwrap.fill(text, 92), "    "),
            ]
        return "\n".join(lines)

    def _complete(self, values: Values) -> dict[str, Any]:
        """Convert and validate `values`, and add the default of every other field."""
        complete: dict[str, Any] = {}
        for name, field in sorted(
            self.fields.items(), key=lambda item: isinstance(item[1].default, DependentDefault)
        ):
            default = field.get_default(complete)
            complete[name] = value = _convert(name, values.get(name, default), type(default))
            if not field.rule[0](value):
                raise InputError(f"config.{name}: must be {field.rule[1]}, got {value!r}")
        return complete

    def _require_field(self, name: str) -> None:
        if name in self.replacements:
            raise InputError(f"config.{name}: no such field. {self.replacements[name]}")
        if name not in self.fields:
            matches = difflib.get_close_matches(name, self.fields, n=1)
            hint = f" Did you mean config.{matches[0]}?" if matches else ""
            raise InputError(f"config.{name}: no such field.{hint}")


def flatten(config: ConfigDict | Values, prefix: str = "") -> dict[str, Any]:
    """Return a nested config's fields by dotted name."""
    fields = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            fields.update(flatten(value, f"{prefix}{name}."))
        else:
            fields[prefix + name] = value
    return fields


def _set_nested(config: ConfigDict, name: str, value: Any) -> None:
    section, _, key = name.rpartition(".")
    if section and section not in config:
        config[section] = ConfigDict()
    (config[section] if section else config)[key] = value


def _convert(name: str, value: Any, field_type: type) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    try:
        if field_type is tuple:
            if isinstance(value, str):
                is_literal = value.startswith(("(", "["))
                value = ast.literal_eval(value) if is_literal else value.split(",")
            return (value,) if isinstance(value, str) else tuple(map(str, value))
        if isinstance(value, str):
            return _BOOLEANS[value.lower()] if field_type is bool else field_type(value)
        if field_type is not str and (converted := field_type(value)) == value:
            return converted
    except (ValueError, TypeError, KeyError, SyntaxError, OverflowError):
        pass
    raise InputError(f"config.{name}: expected {field_type.__name__}, got {value!r}")
