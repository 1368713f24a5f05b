"""Autotuning. Private; :mod:`tle` exports ``autotune`` and ``max_autotune``."""
