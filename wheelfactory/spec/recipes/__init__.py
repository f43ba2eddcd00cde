"""Recipes, their rules, and the options that a model needs."""
