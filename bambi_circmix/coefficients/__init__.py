"""Blocks of coefficients, each with its joint prior."""
