"""Serial bodies, on the scalar units of all the cores."""
