"""Names for the objects of Bambi and formulae, whose types mypy cannot follow."""

from typing import Any

type BambiParameter = Any  # a value of ``model.parameters``, with or without a formula
type BambiTerm = Any  # a common, group or offset term of a `BambiParameter`
type ResponseTerm = Any  # ``model.response_term``

type ParsedFormula = Any  # the result of ``formulae.model_description``
type FormulaTerm = Any  # a term of a `ParsedFormula`; the ``term`` attribute of a `BambiTerm`
type FormulaPart = Any  # one of the variables and calls that a `FormulaTerm` multiplies
type ExpressionNode = Any  # a value, variable, operator or call in the arguments of a call
