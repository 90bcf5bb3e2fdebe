"""Priors that suit a circle."""
