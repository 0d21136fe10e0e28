"""Pushes right when a weighted sum of position, speed, angle and spin is positive."""

import json

weights = []


def configure(artifacts):
    weights[:] = json.loads(artifacts["weights"].read_text())


def act(observation):
    return int(sum(w * x for w, x in zip(weights, observation, strict=True)) > 0)
