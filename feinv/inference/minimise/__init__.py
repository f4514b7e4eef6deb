"""The optimiser behind `map_estimate`: Gauss-Newton steps, each the minimum of a convex model."""
