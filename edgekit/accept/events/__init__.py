"""The acceptance test of an event detector."""
