"""A trained explainer's file. Version 2 added probes, and may hold hashes for categories."""

from captum_gefa.storage.files import Tree

_UNKNOWN = "the file does not say how its images were prepared; pass preprocess= to load()"


def upgraded(version: int, tree: Tree) -> Tree:
    """The tree as the newest version has it. Version 1 knew no size but that of its own values."""
    if (error := tree.get("error")) is not None and len(error) == 2:
        tree = tree | {"error": error[[0, 1, 1]]}
    return {"mixes_rows": False, "probes": None, "trust": 1.0, "pictures": _UNKNOWN} | tree
