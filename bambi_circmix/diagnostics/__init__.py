"""The findings of `check`."""
