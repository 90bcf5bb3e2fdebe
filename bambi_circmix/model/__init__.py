"""`Model`: shared formulas, validated data, circular priors and a fit that needs no tuning."""
