"""Makes an agent's model calls for it, so that the sandbox needs no network and sees no key."""

import os
from collections.abc import Mapping
from typing import Any

from sandgate_sandbox.errors import BadInput, PlatformFault
from sandgate_sandbox.guest import codec

_LOCAL_OLLAMA = "http://127.0.0.1:11434/v1,http://localhost:11434/v1"
_ROLES = ("system", "user", "assistant")
_MAX_BYTES_PER_TOKEN = 8
_REFUSED_REQUEST = (400, 413, 422)  # the request's own fault; any other status is the platform's


class Broker:
    """One trial's endpoint, and the budget of the instance that is running."""

    def __init__(self, model: Mapping[str, Any] | None, any_model: bool) -> None:
        self._model = model or {}
        self._any_model = any_model
        self.renew()

    def renew(self) -> None:
        self._calls_left = self._model.get("max_calls", 8)
        self._tokens_left = self._model.get("max_tokens", 4096)

    def ask(self, request: bytes) -> dict[str, str]:
        """Return the model's `text`, or why the call is `refused`, which fails the instance."""
        if not self._model:
            return {"refused": "the agent called a model, but the project names none"}
        self._calls_left -= 1
        if self._calls_left < 0:
            return {"refused": "the agent went over its budget of model calls"}
        if len(request) / _MAX_BYTES_PER_TOKEN >= self._tokens_left:
            return {"refused": "the agent went over its budget of model tokens"}
        messages = _messages(codec.decode(request))
        if not messages:
            return {"refused": "chat takes text, or a list of messages with role and content"}
        return self._post(messages, len(request))

    def _post(self, messages: list[dict[str, str]], size: int) -> dict[str, str]:
        import httpx

        url = self._model["url"].rstrip("/")
        body = {"model": self._model["name"], "messages": messages, "temperature": 0, "seed": 0}
        body["max_tokens"] = self._tokens_left
        headers = authorization(url, self._model.get("key_env"), self._any_model)
        try:
            response = httpx.post(
                f"{url}/chat/completions", json=body, headers=headers, timeout=300
            )
            if response.status_code in _REFUSED_REQUEST:
                return {"refused": f"the model refused the request ({response.status_code})"}
            answer = response.raise_for_status().json()
            text = str(answer["choices"][0]["message"]["content"] or "")
            used = (answer.get("usage") or {}).get("total_tokens") or (size + len(text)) // 4
            self._tokens_left -= int(used)
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise PlatformFault(f"the model at {url} gave no answer: {cause}") from error
        if self._tokens_left < 0:
            return {"refused": "the agent went over its budget of model tokens"}
        return {"text": text}


def authorization(url: str, key_env: str | None, any_model: bool) -> dict[str, str]:
    """Headers for a model call. A server takes endpoints and keys from its own settings only."""
    variable = key_env or ""
    if not any_model:
        entries = os.environ.get("SANDGATE_MODEL_URLS", _LOCAL_OLLAMA).split(",")
        parts = (entry.strip().partition("=") for entry in entries)
        if (url, variable) not in {(held.rstrip("/"), name) for held, _, name in parts}:
            entry = f"{url}={variable}".removesuffix("=")
            raise BadInput(f"that model may not be called here: add {entry} to SANDGATE_MODEL_URLS")
    if variable and not os.environ.get(variable):
        raise BadInput(f"the model's key is missing: set {variable}")
    return {"Authorization": f"Bearer {os.environ[variable]}"} if variable else {}


def _messages(request: Any) -> list[dict[str, str]]:
    if isinstance(request, str):
        request = [{"role": "user", "content": request}]
    try:
        if type(request) is list and all(message["role"] in _ROLES for message in request):
            return [{"role": m["role"], "content": m["content"].encode().decode()} for m in request]
    except (LookupError, TypeError, AttributeError, ValueError):
        pass
    return []
