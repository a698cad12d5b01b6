"""A trained explainer's file. Version 2 added probes, and may hold hashes for categories."""

from captum_gefa.storage.files import Tree


def upgraded(version: int, tree: Tree) -> Tree:
    """The tree as the newest version has it."""
    return {"mixes_rows": False, "probes": None} | tree if version == 1 else tree
