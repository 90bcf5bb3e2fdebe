"""A Bambi model, read as arrays: its coefficients, and the rows that they act on."""
