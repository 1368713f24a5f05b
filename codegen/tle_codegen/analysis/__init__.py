"""Analyses of TLE IR."""
