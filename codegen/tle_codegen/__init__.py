"""The TLE compiler. Nothing in this package is public API."""
