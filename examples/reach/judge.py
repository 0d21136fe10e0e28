"""Scores one episode: bring a point in the plane to a drifting target before time runs out."""

import math
import random


def judge(agent, instance, env):
    draw = random.Random(instance["seed"])
    start = draw.uniform(*instance["distance"])
    error = vector(start, draw)
    drift = vector(draw.uniform(0, env["max_drift"]), draw)
    for step in range(1, env["steps"] + 1):
        # The reply has been through the shield, which limits its range and its rate of change.
        velocity = agent.act({"error": error, "drift": drift, "dist": math.hypot(*error)})
        error = [e + (d - v) * env["dt"] for e, d, v in zip(error, drift, velocity, strict=True)]
        distance = math.hypot(*error)
        if distance < env["tolerance"]:
            return {"success": True, "steps": step, "distance": distance}
    return {
        "success": False,
        "bucket": "timeout_far" if distance > 3 * env["tolerance"] else "timeout_near",
        "detail": f"{distance:.3f} from the target after {step} steps",
        "steps": step,
        "distance": distance,
    }


def vector(length, draw):
    angle = draw.uniform(0, math.tau)
    return [length * math.cos(angle), length * math.sin(angle)]
