"""Reads durations such as `1h30m`."""

import re

UNITS = {"h": 3600, "m": 60, "s": 1}


def seconds(text):
    parts = re.findall(r"(\d+)([hms])", text)
    if not parts:
        raise ValueError(f"not a duration: {text!r}")
    count, unit = parts[0]
    return int(count) * UNITS[unit]
