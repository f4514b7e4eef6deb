"""Matrices of a user's kernel between two sets of sites, compressed where that pays."""
