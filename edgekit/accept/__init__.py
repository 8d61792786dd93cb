"""The acceptance test. `session.accept_bundle` shows the whole of it."""
