"""The three factories, the Bambi family that they make, and its PyMC distribution."""
