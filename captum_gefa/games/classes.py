"""The names that a model's class goes by."""

from collections.abc import Sequence


def synonyms(label: str) -> set[str]:
    """ImageNet's labels are lists, such as "tabby, tabby cat"."""
    return {label.lower(), *label.lower().split(", ")}


def classes_named(name: str, labels: Sequence[str]) -> list[int]:
    """Those with this very label, or else with it as a synonym in any letter case."""
    found = [i for i, label in enumerate(labels) if label == name]
    return found or [i for i, label in enumerate(labels) if name.lower() in synonyms(label)]
