"""DOLFINx function spaces as Hilbert spaces, and the matrices assembled on them."""
