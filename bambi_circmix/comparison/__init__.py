"""Compare models: by their predictions for rows or whole groups, and by their evidence."""
