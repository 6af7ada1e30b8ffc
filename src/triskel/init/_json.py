"""The stored form of a description. Users keep these, so every version must stay readable."""

import json
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import jax

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.init import _checks
from triskel.init._variance import VarianceScale

VERSION = 1


def encode(initializer: Any) -> str:
    record = {"version": VERSION, "initializer": type(initializer).__name__}
    for field in fields(initializer):
        record[field.name] = _encode_field(field.name, getattr(initializer, field.name))
    return json.dumps(record)


def _encode_field(name: str, value: Any) -> Any:
    """A scale is its name or its constant variance, and a complex number is [real, imaginary]."""
    if isinstance(value, VarianceScale):
        value = value._rule
    if isinstance(value, jax.core.Tracer):
        raise ArgumentTypeError(f"{name} is traced; call to_json outside jit, vmap and grad")
    return [value.real, value.imag] if isinstance(value, complex) else value


def decode(text: str | bytes, classes: Iterable[type]) -> Any:
    """The instance of one of `classes` that `text` describes."""
    variants = {cls.__name__: cls for cls in classes}
    if not isinstance(text, str | bytes):
        raise ArgumentTypeError(f"text must be str or bytes, not {type(text).__name__}")
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"text must be JSON from to_json: {error}") from None
    if not isinstance(record, dict):
        raise ArgumentError(f"text must hold a JSON object, not {type(record).__name__}")

    version, name = record.pop("version", None), record.pop("initializer", None)
    if type(version) is not int or version != VERSION:
        raise ArgumentError(f"text has version {version!r}; this release reads {VERSION}")
    if not isinstance(name, str) or name not in variants:
        raise ArgumentError(f"text has initializer {name!r}; choose from {', '.join(variants)}")
    expected = [field.name for field in fields(variants[name])]
    if sorted(record) != sorted(expected):
        raise ArgumentError(f"text must give {name} the fields {expected}; got {list(record)}")

    try:
        match record:
            case {"scale": rule}:
                record["scale"] = VarianceScale(rule)
            case {"value": [real, imag]}:
                record["value"] = complex(*(_checks.number("value", x) for x in (real, imag)))
        return variants[name](**record)
    except (ArgumentError, ArgumentTypeError) as error:
        raise ArgumentError(f"text is not a valid {name}: {error}") from None
