"""The compiled log posterior, the mode search and the samplers."""
