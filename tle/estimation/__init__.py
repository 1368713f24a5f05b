"""``tle.estimate`` and ``tle estimate``: how long launches would take on an Ascend chip."""
