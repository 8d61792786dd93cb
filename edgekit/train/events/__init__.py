"""Training of the event detector."""
