"""A Griffe extension for NumPy docstrings that describe several parameters in one entry."""

from itertools import groupby

import griffe


class MergeGroupedParameters(griffe.Extension):
    """Keep an entry such as ``k, uniform`` as one item of the API reference.

    Griffe would repeat it for each name, with the type and default of the first parameter.
    """

    def on_function(self, *, func: griffe.Function, **_: object) -> None:
        """Merge the grouped parameters of a function or method."""
        _merge_grouped_parameters(func.docstring)

    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        """Merge the grouped parameters of a constructor."""
        _merge_grouped_parameters(cls.docstring)


def _merge_grouped_parameters(docstring: griffe.Docstring | None) -> None:
    if docstring is None:
        return
    for section in docstring.parsed:
        if section.kind is not griffe.DocstringSectionKind.parameters:
            continue
        entries = []
        for description, group in groupby(section.value, key=lambda entry: entry.description):
            parameters = list(group)
            if len(parameters) == 1:
                entries.append(parameters[0])
            else:
                names = ", ".join(parameter.name for parameter in parameters)
                entries.append(griffe.DocstringParameter(names, description=description))
        section.value = entries
