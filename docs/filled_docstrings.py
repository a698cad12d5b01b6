"""A griffe extension: the reference shows a docstring as `documented` completes it at import."""

from pkgutil import resolve_name

import griffe


class FilledDocstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if any("documented(" in str(own.value) for own in getattr(obj, "decorators", ())):
            obj.docstring.value = resolve_name(obj.path).__doc__
