"""Latent processes: how observations get their component labels."""
