"""Labels a review with the first word of the model's answer."""

import re

given = {}


def configure(prompts, chat):
    given.update(prompts=prompts, chat=chat)


def label(review):
    answer = given["chat"](
        [
            {"role": "system", "content": given["prompts"]["system"]},
            {"role": "user", "content": review},
        ]
    )
    return "".join(re.findall(r"[a-z]+", answer.lower())[:1])
