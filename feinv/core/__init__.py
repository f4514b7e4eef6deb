"""Spaces, blocks, operators, Gaussians and solvers: linear algebra that knows no mesh."""
