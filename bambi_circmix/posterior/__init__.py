"""Posterior draws: label alignment, convergence and saved metadata."""
