"""The three families, as presets of the mixture description."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from inspect import signature
from numbers import Integral, Real
from typing import TypedDict, Unpack

import numpy as np

from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.circle import Circle, Units
from bambi_circmix.distributions import DEFAULT_DISTRIBUTION, DISTRIBUTIONS
from bambi_circmix.distributions.compiled import MAX_K
from bambi_circmix.families.family import MixtureFamily
from bambi_circmix.latent.grouped import GroupedLabels
from bambi_circmix.latent.independent import IndependentLabels
from bambi_circmix.spec import ComponentSpec, LatentSpec, MixtureSpec

type Spacing = str | float | Sequence[float] | None

# A spacing this close to a multiple of period / k, in those multiples, is rounded to it.
_SPACING_TOLERANCE = 1e-3


class Options(TypedDict, total=False):
    """The keywords that all factories take; `vonmises_uniform` describes them."""

    units: Units
    link: Mapping[str, str] | None
    labels: str | None
    per: str | None
    resolution: float | None
    shape: str


def vonmises_uniform(
    *,
    non_targets: str | Sequence[str] = (),
    equal_weights: bool = False,
    **options: Unpack[Options],
) -> MixtureFamily:
    """Build the family of headings that are either directed or uniform.

    The density is ``weight * VM(mu, kappa) + (1 - weight) / period``. The components are
    called ``directed`` and ``uniform``.

    Parameters
    ----------
    non_targets : str or list of str, optional
        Columns of directions that make this the swap model, with the components ``target``,
        ``swap`` and ``uniform``. A swap is centered on any non-target that its row has, with the
        target's kappa. ``weight1`` and ``weight2`` are the log-odds of the target and of a swap
        against a guess.
    equal_weights : bool
        Whether to fix the weight at one half.
    units : {"radians", "degrees", "hours"} or float
        The units of every direction, or the period.
    link : dict, optional
        ``{"kappa": "log"}`` replaces kappa's softplus link.
    labels : str, optional
        A column that names the component of some rows, and is missing for the rest.
    per : str, optional
        A column of groups, such as animals. Each group, not each row, then has one component.
    resolution : float, optional
        The step to which angles were rounded, in their units: 22.5 for 16 compass points in
        degrees. Each angle then stands for the interval around it. By default the step is
        inferred from the angles; 0 treats them as exact.
    shape : {"vonmises", "wrapped_cauchy", "skewed"}
        The distribution of the directed components. The wrapped Cauchy has heavier tails.
        ``"skewed"`` is an asymmetric von Mises whose mode is ``mu``. It adds the parameter
        ``skew``, in (−1, 1), which is numbered and shared as ``kappa`` is. A positive skew
        lengthens the tail at increasing angles, and a skew of 0 gives the von Mises.

    Returns
    -------
    bambi.Family

    Examples
    --------
    >>> family = cm.vonmises_uniform(non_targets=["item2", "item3"], units="degrees")
    >>> model = cm.Model("response ~ 0 + offset(target)", data, family)
    """
    columns = [non_targets] if isinstance(non_targets, str) else list(non_targets)
    if columns:
        if not len(set(columns)) == len(columns) < MAX_K or not all(map(_is_column_name, columns)):
            raise ValueError(f"non_targets= must name up to {MAX_K - 1} different columns.")
        if equal_weights or options.get("per"):
            raise ValueError("non_targets= can be combined with neither equal_weights= nor per=.")
        components = [ComponentSpec("target", "mu", "kappa", "weight1")]
        for column in columns:
            components.append(ComponentSpec("swap", None, "kappa", "weight2", column=column))
    else:
        weight = None if equal_weights else "weight"
        components = [ComponentSpec("directed", "mu", "kappa", weight)]
    return _build_family("vonmises_uniform", [*components, ComponentSpec("uniform")], options)


def vonmises_mixture2(
    *,
    shared_kappa: bool = False,
    equal_weights: bool = False,
    axial: bool = False,
    spacing: Spacing = None,
    **options: Unpack[Options],
) -> MixtureFamily:
    """Build the family of headings that take one of two directions.

    The density is ``weight * VM(mu1, kappa1) + (1 - weight) * VM(mu2, kappa2)``. The components
    are called ``1`` and ``2``.

    Parameters
    ----------
    shared_kappa, equal_weights, spacing
        As in `vonmises_mixtureK`.
    axial : bool
        Whether the second mean is opposite the first, as with ``spacing="equal"``.
    units, link, labels, per, resolution, shape
        As in `vonmises_uniform`.

    Returns
    -------
    bambi.Family
    """
    if axial:
        if spacing is not None:
            raise ValueError("axial=True sets the spacing to half a period. Give one or the other.")
        spacing = "equal"
    first, second = _build_directed_components(2, shared_kappa, spacing, options)
    if not equal_weights:
        first = replace(first, weight="weight")
    return _build_family("vonmises_mixture2", [first, second], options)


def vonmises_mixtureK(
    k: int,
    *,
    reference: str | int | None = None,
    uniform: bool = False,
    shared_kappa: bool = False,
    equal_weights: bool = False,
    spacing: Spacing = None,
    **options: Unpack[Options],
) -> MixtureFamily:
    """Build the family of headings that take one of ``k`` directions.

    Component ``j`` has ``mu{j}``, ``kappa{j}`` and, unless it is the reference, ``weight{j}``:
    its log-odds against the reference. The mixture weights are the softmax of those log-odds.

    Parameters
    ----------
    k : int
        The number of von Mises components, at most 20. It may be 0 if ``uniform`` is true.
    reference : str or int, optional
        The component whose log-odds are 0. By default, the last.
    uniform : bool
        Whether to add a last component, called ``uniform``.
    shared_kappa : bool
        Whether the components have one ``kappa``, and with ``shape="skewed"`` one ``skew``.
    equal_weights : bool
        Whether the directions have equal weights. With a uniform component, ``weight`` is then
        their total probability.
    spacing : "equal", float or list of float, optional
        Ties the means to the first, ``mu``: evenly around the circle, or each at a fixed angle
        from the one before.
    units, link, labels, per, resolution, shape
        As in `vonmises_uniform`.

    Returns
    -------
    bambi.Family
    """
    min_k = 0 if uniform else 1
    if not isinstance(k, Integral) or isinstance(k, bool) or not min_k <= k <= MAX_K:
        raise ValueError(
            f"k={k!r} is invalid: k is the number of von Mises components, an integer "
            f"from 1 to {MAX_K} (or 0, with uniform=True)."
        )
    components = _build_directed_components(k, shared_kappa, spacing, options)
    if equal_weights and uniform:
        components = [replace(component, weight="weight") for component in components]
    if uniform:
        components.append(ComponentSpec("uniform"))
    if not equal_weights:
        components = _assign_log_odds(components, reference)
    elif reference is not None:
        raise ValueError("With equal_weights=True there is no reference= to choose.")
    return _build_family("vonmises_mixtureK", components, options)


FACTORIES: dict[str, Callable[..., MixtureFamily]] = {
    "vonmises_uniform": vonmises_uniform,
    "vonmises_mixture2": vonmises_mixture2,
    "vonmises_mixtureK": vonmises_mixtureK,
}


def _build_directed_components(
    k: int, shared_kappa: bool, spacing: Spacing, options: Options
) -> list[ComponentSpec]:
    """Return ``k`` numbered components without weights; the arguments are those of a factory."""
    components = [
        ComponentSpec(f"{number}", f"mu{number}", "kappa" if shared_kappa else f"kappa{number}")
        for number in range(1, k + 1)
    ]
    if spacing is None or not k:
        return components
    circle = Circle.from_units(options.get("units", "radians"))
    offset_fractions = _compute_offset_fractions(k, spacing, circle)
    return [
        replace(component, mu="mu", mean_offset_fraction=float(fraction))
        for component, fraction in zip(components, offset_fractions, strict=True)
    ]


def _compute_offset_fractions(
    k: int, spacing: str | float | Sequence[float], circle: Circle
) -> FloatArray:
    """Return the (component) of offsets from the first mean, as fractions of the period."""
    steps = spacing
    if isinstance(spacing, str) and spacing == "equal":
        steps = circle.period / k
    if isinstance(steps, str) or np.shape(steps) not in ((), (k - 1,)):
        raise ValueError(
            f"spacing={spacing!r} must be 'equal', the angle from each mean to the next, or a "
            f"list of {k - 1} such angles."
        )
    fractions = circle.validate_angles(np.broadcast_to(steps, k - 1), "spacing") / circle.period
    # 3.1416 means half a period, and its symmetry must not be lost to rounding.
    nearest_multiples = np.round(fractions * k)
    is_multiple = np.abs(fractions * k - nearest_multiples) < _SPACING_TOLERANCE
    fractions = np.where(is_multiple, nearest_multiples / k, fractions)
    return np.r_[0, fractions.cumsum()] % 1


def _assign_log_odds(
    components: list[ComponentSpec], reference: str | int | None
) -> list[ComponentSpec]:
    """Give a numbered weight to each component but ``reference``, which defaults to the last."""
    names = [component.name for component in components]
    reference_name = names[-1] if reference is None else str(reference)
    if reference_name not in names:
        raise ValueError(f"reference={reference!r} is not a component. Choose one of {names}.")
    return [
        replace(component, weight=None if component.name == reference_name else f"weight{number}")
        for number, component in enumerate(components, 1)
    ]


def _build_family(name: str, components: list[ComponentSpec], options: Options) -> MixtureFamily:
    """Validate ``options``, and return the family of the factory called ``name``."""
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise TypeError(f"{name}() has no option {unknown[0]}=. {_suggest_option(unknown[0])}")
    circle = Circle.from_units(options.get("units", "radians"))
    shape = options.get("shape", DEFAULT_DISTRIBUTION.name)
    step = options.get("resolution") or 0.0
    if shape not in DISTRIBUTIONS:
        raise ValueError(f"shape={shape!r} is not one of {list(DISTRIBUTIONS)}.")
    if not isinstance(step, Real) or isinstance(step, bool) or not 0 <= step <= circle.period / 2:
        raise ValueError(
            f"resolution={step!r} must be the step to which angles were rounded, in "
            f"{circle.units}, and at most half a period. For other units, also give units=."
        )
    labels = options.get("labels")
    per = options.get("per")
    if not all(column is None or _is_column_name(column) for column in (labels, per)):
        raise TypeError("labels= and per= each name one column. Combine several into one first.")
    latent = LatentSpec(IndependentLabels)
    if per:
        latent = LatentSpec(GroupedLabels, options=(("per", per),), columns=(per,))
    mixture = MixtureSpec(
        name=name,
        components=tuple(components),
        circle=circle,
        latent=latent,
        distribution=DISTRIBUTIONS[shape],
        resolution=float(step),
        labels=labels,
        infers_resolution=options.get("resolution") is None,
    )
    return MixtureFamily(mixture, options.get("link"))


def _suggest_option(option: str) -> str:
    """Return the advice for an ``option`` that a factory does not accept."""
    if option in ("weights", "counts"):
        return "For counts, write the response as weighted(angles, counts)."
    keywords = {name: signature(factory).parameters for name, factory in FACTORIES.items()}
    if families := [name for name in FACTORIES if option in keywords[name]]:
        return f"It requires family={' or '.join(map(repr, families))}."
    all_keywords = Options.__optional_keys__.union(*keywords.values())
    if matches := get_close_matches(option, all_keywords, n=1):
        return f"Did you mean {matches[0]}=?"
    return "See its help."


def _is_column_name(value: object) -> bool:
    return isinstance(value, str) and bool(value)
