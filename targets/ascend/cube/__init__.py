"""Products and attention on the Cube, with the vector cores beside it."""
