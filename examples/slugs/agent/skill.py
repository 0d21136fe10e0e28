settings = {}


def configure(params):
    settings.update(params)


def slug(title):
    return settings["separator"].join(title.lower().split())
