"""Training of the scene completion."""
