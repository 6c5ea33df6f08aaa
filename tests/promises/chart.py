"""The Helm chart's values, read without Helm."""

import re

import yaml


def chart_values(root):
    """The type of each value, and whether a template names it."""
    chart = root / "deploy/helm/octavo"
    templates = "".join(path.read_text("utf-8") for path in (chart / "templates").iterdir())

    def walk(values, prefix):
        for key, value in values.items():
            name = rf"\.{key}\b" if prefix else rf"\.Values\.{key}\b"
            named = {"named": True} if re.search(name, templates) else {}
            yield prefix + key, {"type": type(value).__name__, **named}
            if isinstance(value, dict):
                yield from walk(value, f"{prefix}{key}.")

    return dict(walk(yaml.safe_load((chart / "values.yaml").read_text("utf-8")), ""))
