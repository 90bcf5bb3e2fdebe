"""Matplotlib figures of the tables in `summaries`."""
