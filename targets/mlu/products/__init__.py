"""Products and attention on the matrix unit."""
