"""Shows the rule one reading, and checks that it pages someone for an incident and only then."""

import random


def judge(agent, instance):
    level = instance["incident"] * 2 ** random.Random(instance["seed"]).uniform(-3, 1)
    incident = level >= instance["incident"]
    if agent.should_page(instance["task"], level) is incident:
        return True
    return {
        "success": False,
        "bucket": "missed_incident" if incident else "false_alarm",
        "detail": f"{instance['task']} was {level:.1f}",
    }
