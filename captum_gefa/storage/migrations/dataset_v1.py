"""Version 1 of a dataset's folder, which logged no masked rows and had no checksums."""

from typing import Any

from captum_gefa.storage.fingerprints import digest


def upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    """The model's rounding was not recorded. Equal weights leave room for half precision."""
    arguments, weights = manifest["arguments"], manifest["weights"]
    own = job(arguments, manifest["plan"]["seed"], weights, manifest["witnesses"])
    return manifest | {"job": own, "eps": 2.5e-5 if weights is None else 2.5e-3}


def job(arguments: dict[str, Any], seed: int, weights: str | None, witnesses: list[Any]) -> str:
    """The hash that marks the folder's shards."""
    return digest(arguments, seed, weights, [own for own in witnesses if "masks" not in own])


def has_lost_bytes(shard: bytes) -> bool:
    """Snappy never writes a whole disk sector of zeros."""
    return bytes(512) in shard
