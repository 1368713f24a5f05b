"""Seeded, whole, valid kernels, and the comparison of what targets make of them. See docs/internals/testing.md."""
