"""Utilities that are independent of mixtures: arrays, memory, threads and compilation."""
