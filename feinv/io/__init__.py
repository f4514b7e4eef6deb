"""Meshes, tables, stored results and plots."""
