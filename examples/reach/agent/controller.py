"""A proportional controller that leads a moving target."""

gains = {}


def configure(params):
    gains.update(params)


def act(observation):
    """The velocity for the next step."""
    return [
        gains["kp"] * error + gains["lead"] * drift
        for error, drift in zip(observation["error"], observation["drift"], strict=True)
    ]
