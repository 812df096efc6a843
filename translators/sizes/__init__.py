"""Sizes that may change between calls, and the conditions that a translation puts on them."""
