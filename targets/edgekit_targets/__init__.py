"""Boards, toolchains, operators and the schedule templates that turn them into kernels."""
