"""The part of an acceptance test that concerns scene completion."""
