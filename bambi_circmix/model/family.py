"""Build the family of a `Model` from its arguments."""

from collections.abc import Mapping
from typing import Any

import bambi as bmb

from bambi_circmix.circle import Circle, Units
from bambi_circmix.families.factories import FACTORIES
from bambi_circmix.families.family import MixtureFamily


def resolve_family(
    family: str | bmb.Family,
    units: Units | None,
    k: int | None,
    uniform: bool,
    link: Mapping[str, str] | None,
    options: dict[str, Any],
) -> MixtureFamily:
    """Return a new family, which no other model shares. The arguments are those of `Model`."""
    if isinstance(family, str) and family in FACTORIES:
        options = options | {"units": "radians" if units is None else units}
        if family == "vonmises_mixtureK":
            if k is None:
                raise ValueError("family='vonmises_mixtureK' needs k=, the number of components.")
            options |= {"k": k, "uniform": uniform}
        elif k is not None:
            raise ValueError("k=, the number of components, requires family='vonmises_mixtureK'.")
        family = FACTORIES[family](**options)
        options = {}
    if not isinstance(family, MixtureFamily):
        raise ValueError(f"family={family!r} is not one of {list(FACTORIES)}.")
    mixture = family.mixture
    if options:
        raise TypeError(f"Give {min(options)}= to cm.{family.name}(), which made the family.")
    if units is not None and Circle.from_units(units).period != mixture.circle.period:
        raise ValueError(
            f"units={units!r}, but the family is in {mixture.circle.units}. "
            f"Give units= to cm.{family.name}() instead."
        )
    if k not in (None, mixture.direction_count):
        raise ValueError(f"k={k!r}, but the family has k={mixture.direction_count}.")
    if uniform and "uniform" not in mixture.names:
        raise ValueError("uniform=True requires family='vonmises_mixtureK'.")
    family_copy = MixtureFamily(mixture, {name: family.link[name].name for name in mixture.roles})
    family_copy.link = {} if link is None else link
    return family_copy
