"""Holds JSON output to docs/schema.json. Guests do without it, since its import is slow under emulation."""

import json

import jsonschema

from vmtest.paths import CHECKOUT

SCHEMA = json.loads((CHECKOUT / "docs/schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
CHOICES = ("type", "kind", "state", "complete")
_shapes_seen = set()


def validate(document):
    if error := jsonschema.exceptions.best_match(VALIDATOR.iter_errors(document)):
        raise AssertionError(f"{error.json_path}: {error.message}")


def validate_new_shapes(report):
    """Validating all of every report would take minutes, and most entries differ only in their numbers."""
    news = {key: [entry for entry in report[key] if _is_new(entry)] for key in ("series", "errors")}
    if _is_new(report | dict.fromkeys(news)) or any(news.values()):
        validate(report | news)


def _is_new(node):
    known = len(_shapes_seen)
    _shapes_seen.add(_shape(node))
    return len(_shapes_seen) > known


def _shape(node):
    if isinstance(node, dict):
        return tuple((key, value if key in CHOICES else _shape(value))
                     for key, value in node.items() if key != "labels")
    return frozenset(map(_shape, node)) if isinstance(node, list) else type(node)
