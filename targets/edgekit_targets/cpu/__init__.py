"""Schedule templates for x86 and Arm. Vector width and tile sizes are parameters."""
