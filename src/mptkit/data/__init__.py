"""Counts by row and category: matching columns to a model's categories, and grouping rows."""
