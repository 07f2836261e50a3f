"""Matrix products and solvers."""
