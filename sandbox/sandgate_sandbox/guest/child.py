"""One instance's process: loads the agent and answers the judge's calls.

Nothing here is a control. The candidate can replace all of it, and the judge trusts none of it.
"""

import _thread
import contextlib
import functools
import os
import sys
import types
from collections.abc import Callable
from typing import Any

from sandgate_sandbox.guest import agent, codec, wire
from sandgate_sandbox.guest.layout import AGENT_FOLDER

_OWN_FRAMES = 12


def serve(link: int) -> None:
    sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)
    reader = wire.Reader(functools.partial(os.read, link))
    chatting = _thread.allocate_lock()
    functions: dict[str, Callable[..., Any]] = {}

    def send(tag: bytes, payload: bytes) -> None:
        data = memoryview(wire.frame(tag, payload))
        while data:
            data = data[os.write(link, data) :]

    def chat(messages: Any) -> str:
        with chatting:
            send(b"M", codec.encode(messages))
            tag, text = reader.next()
        if tag != b"M":
            raise RuntimeError(text.decode())
        return text.decode()

    def load(request: dict[str, Any]) -> list[str]:
        if "script" in request:
            _run_script(request["script"], request["stdin"])
        if "source" in request:
            module = sys.modules["solution"] = types.ModuleType("solution")
            exec(compile(request["source"], "solution.py", "exec"), vars(module))
            functions.update(agent.functions_of(module))
        else:
            loaded = agent.load(AGENT_FOLDER, request["entry"], request["config"], chat)
            functions.update(vars(loaded))
        return list(functions)

    pid = os.getpid()
    while True:
        tag, payload = reader.next()
        try:
            request = codec.decode(payload)
            if tag == b"L":
                value: Any = load(request)
            else:
                value = functions[request["call"]](*request["args"], **request.get("kwargs", {}))
            tag, payload = b"V", codec.encode(value)
        except codec.CodecError as error:
            tag, payload = b"B", codec.encode(str(error))
        except BaseException as error:
            tag, payload = b"E", codec.encode(_described(error))
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != pid:
            os._exit(0)  # a fork of the agent came back here; only one process may answer
        send(tag, payload)


def _described(error: BaseException) -> list[str]:
    """The built-in type that the judge raises in its place, and a message that says where."""
    kind = type(error)
    base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    message = str(error)[:1000] if kind is base else f"{kind.__name__}: {error}"[:1000]
    place, step = "", error.__traceback__
    while step:
        path = step.tb_frame.f_code.co_filename
        if path.startswith(AGENT_FOLDER):
            place = f" ({path.removeprefix(AGENT_FOLDER + '/')}, line {step.tb_lineno})"
        step = step.tb_next
    return [base.__name__, message + place]


def _run_script(source: str, stdin: str) -> None:
    for path, text in (("main.py", source), ("stdin", stdin)):
        with open(path, "wb") as file:
            file.write(text.encode("utf-8", "surrogateescape"))
    os.dup2(os.open("stdin", os.O_RDONLY), 0)
    os.unlink("stdin")
    os.execv(sys.executable, [sys.executable, "-u", "main.py"])
