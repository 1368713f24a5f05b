"""Passes over TLE IR that keep a kernel to the forms that the vendor compiler gets right."""
