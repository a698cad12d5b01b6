"""Atomic files, format versions and their migrations, fingerprints, and one keyed store."""
