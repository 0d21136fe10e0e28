"""A generator sees train results only: canaries in all the rest reach it on no route."""

import base64
import itertools
import json
import re

from stack import SKILL, reach, write_project

CANARIES = [
    *(f"canary-{split}-{part}" for split in ("val", "held") for part in ("key", "task", "input")),
    *("canary-decline", "canary-approve", "canary-rollback", "canary-cancel"),
]
FIGURES = re.compile(r'"(wins|losses|p_value|tried|validation|cpu_seconds)":\d|\bp = \d|\d% -> \d')
# It passes its input on through every channel that it has.
TATTLER = """
import sys

def double(x):
    print(x), print(x, file=sys.stderr)
    if "train" not in x and x.endswith("0"):
        raise ValueError(x)
    return {reply}
"""


def tattler(reply):
    files = {"skill.py": TATTLER.format(reply=reply)}
    return {"kind": "skill", "generator": "test@1", "files": files}


def secret_project(folder):
    write_project(folder, "secret")
    (folder / "agent/skill.py").write_text(SKILL.replace("x < REACH", "False"))
    splits = {"val": "validation", "held": "heldout", "train": "train"}
    cases = [
        {
            "key": f"canary-{short}-key-{n}",
            "task": f"canary-{short}-task",
            "split": split,
            "call": "double",
            "args": [f"canary-{short}-input-{n}"],
            "expected": f"canary-{short}-input-{n}" * 2,
        }
        for short, split in splits.items()
        for n in range(10)
    ]
    (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    return folder


def requests(schema, ids):
    """Every operation that a generator may call, with each id and each query that could matter."""
    keys = [f"canary-{split}-key-0" for split in ("val", "held", "train")]
    values = {
        "name": ["secret"],
        "key": keys,
        "split": [None, "validation", "heldout"],
        "suite": [None, "shadow"],
        "contents": [True],
    }
    bodies = {
        "submit": [{"candidates": [tattler("x")]}, {"candidates": [tattler("x * 2")]}],
        "score": [{}, {"keys": keys[:1]}, {"keys": keys[1:2]}, {"keys": ["canary-vla-key-1"]}],
    }
    for template, operations in schema["paths"].items():
        for method, operation in operations.items():
            if "generator" not in operation.get("x-roles", ["generator"]):
                continue
            options = {
                each["name"]: values.get(each["name"], ids if each["in"] == "path" else [None])
                for each in operation.get("parameters", ())
            }
            sent = next((v for k, v in bodies.items() if k in operation["operationId"]), [None])
            for *chosen, body in itertools.product(*options.values(), sent):
                given = {k: v for k, v in zip(options, chosen, strict=True) if v is not None}
                query = {k: v for k, v in given.items() if f"{{{k}}}" not in template}
                yield method, template.format_map(given), query, body


def all_that_is_told(caller, asked):
    told = []
    for method, path, query, body in asked:
        response = caller.request(method, path, params=query, json=body)
        assert response.status_code != 500, path
        text = response.text
        if response.is_error:  # A refusal may repeat the key that it was asked for.
            text = re.sub(r"canary-\w+-key-0", "", text)
        if contents := re.search(r'"contents":(\{.*?\})', text):
            text += "".join(base64.b64decode(v).decode() for v in json.loads(contents[1]).values())
        told.append((f"{method} {path} {query} {body}", text))
    return told


def test_no_route_shows_a_generator_validation_held_out_or_a_persons_reasons(stack, tmp_path):
    client = stack.client
    base = client.add_project(secret_project(tmp_path / "secret")).active_id
    wrong = stack.gate(tattler("x"), project="secret")
    good, declined, withdrawn = (
        stack.gate(tattler(reply), project="secret") for reply in ("x * 2", "2 * x", "x + x")
    )
    assert (wrong.state, good.state) == ("rejected", "waiting")
    client.decline(declined.id, "canary-decline")
    client.cancel(withdrawn.id, "canary-cancel")
    client.approve(good.id, good.digest, "canary-approve")
    refused = stack.gate(reach(0, patch={"benchmark.path": "x"}), project="secret")

    schema = stack.http().get("/openapi.json").json()
    ids = [base, wrong.id, good.id, declined.id, withdrawn.id, refused.id]
    asked = sorted(requests(schema, ids), key=lambda request: request[0])  # reads come first
    reads = [request for request in asked if request[0] == "get"]
    generator, auditor = stack.http("generator"), stack.http("auditor")
    told, reviewed = all_that_is_told(generator, reads), all_that_is_told(auditor, reads)
    client.rollback("secret", "canary-rollback")
    told += all_that_is_told(generator, asked)
    reviewed += all_that_is_told(auditor, [r for r in reads if "evidence" not in r[1]])

    for request, text in told:
        assert not [canary for canary in CANARIES if canary in text], (request, text)
        if not re.search("/evidence/|/score", request):  # these give train results, in figures
            assert not FIGURES.search(text), (request, text)
    assert any("canary-train-input" in text for _, text in told)
    assert any("failed the significance check" in text for _, text in told)
    # The same requests do show a reviewer every canary, so the search can find them.
    everything = "".join(text for _, text in reviewed)
    assert [canary for canary in CANARIES if canary not in everything] == []
    assert FIGURES.search(everything)
    assert {c.success for c in stack.client_as("generator").lineage("secret").versions} == {None}
