"""The machinery behind `mcmc`: one move that keeps a Gaussian, and chains of such moves."""
