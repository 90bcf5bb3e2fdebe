"""The compiled likelihood: the layout of rows, and the steps that all its kernels share."""
