"""Priors on fields."""
