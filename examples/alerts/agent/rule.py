"""Pages someone when a signal passes its threshold."""

thresholds = {}


def configure(params):
    thresholds.update(params)


def should_page(signal, level):
    return level >= thresholds[signal]
