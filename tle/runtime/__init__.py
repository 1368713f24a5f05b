"""What happens between ``kernel[grid](...)`` and a target. Private; :mod:`tle` exports the public parts."""
