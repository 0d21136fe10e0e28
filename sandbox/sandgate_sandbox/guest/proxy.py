"""The judge's end of one instance: every call to the agent is timed, shielded and traced here."""

import builtins
import functools
import math
import socket
import struct
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from sandgate_sandbox.guest import codec, wire
from sandgate_sandbox.guest.shield import BadAction, Shield

_SLOW_SECONDS = 0.05
_CHECK_CLOCK_EVERY = struct.pack("ll", 0, int(_SLOW_SECONDS * 1e6))


class Failure(BaseException):
    """The instance is lost. A judge that catches this changes nothing: see `Link.failure`."""


class AgentError(Exception):
    """The agent raised. What the judge gets is also of the built-in type that the agent used."""


class Link:
    """The socket to one instance's process. Whatever arrives on it is hostile."""

    def __init__(
        self,
        end: socket.socket,
        limits: Mapping[str, Any],
        judge: Mapping[str, Any],
        chat: Callable[[bytes], Mapping[str, Any]],
        on_slow: Callable[[], None],
    ) -> None:
        """`on_slow` is called once the instance turns out long: nothing should wait for its end."""
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            end.setsockopt(socket.SOL_SOCKET, option, _CHECK_CLOCK_EVERY)
        self.chat = chat
        self.shield = Shield(judge["safety"])
        self.functions: list[str] = []
        self.failure: tuple[str, str] | None = None  # status and detail; "exited" awaits the report
        self.wall_left: float = limits["wall_seconds"]
        self.latencies: list[float] = []
        self.last_reply: Any = None  # before the shield
        self._socket = end
        self._limit = limits["message_kib"] * 1024
        self._reader = wire.Reader(self._read, self._limit)
        self._deadline = 0.0
        self._on_slow, self._slow_at = on_slow, time.monotonic() + _SLOW_SECONDS
        self._trace: list[bytes] = []
        self._trace_room: int = judge["trace"].get("max_bytes", 1 << 20)

    def load(self, request: Mapping[str, Any]) -> None:
        tag, _, names = self._exchange(b"L", codec.encode(request))
        if tag == b"E":
            self.fail("error", "loading the agent failed: " + ": ".join(names))
        if type(names) is not list:
            self.fail("bad_reply", "the agent's process did not list its functions")
        self.functions = names

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name not in self.functions:
            raise _rebuilt("AttributeError", f"the agent has no function {name!r}")
        request = codec.encode(
            {"call": name, "args": [*args], "kwargs": kwargs}
            if kwargs
            else {"call": name, "args": [*args]}
        )
        if len(request) > self._limit:
            self.fail("error", f"the judge's call is over the limit of {self._limit:,} bytes")
        started = time.monotonic()
        try:
            tag, payload, reply = self._exchange(b"C", request)
            elapsed = time.monotonic() - started
            self.last_reply = reply
            try:
                action = reply if tag == b"E" else self.shield.apply(name, reply)
            except BadAction as error:
                self.fail("bad_reply", str(error))
        except Failure as failure:
            self._record(b'%b,"failed":"%b"}\n', request[:-1], failure.args[0].encode())
            raise
        self.latencies.append(elapsed)
        field = b"error" if tag == b"E" else b"reply"
        applied = b"" if action is reply else b',"applied":' + codec.encode(action)
        line = b'%b,"%b":%b%b,"us":%d}\n'
        self._record(line, request[:-1], field, payload, applied, elapsed * 1e6)
        if tag == b"E":
            raise _rebuilt(*reply)
        return action

    def fail(self, status: str, detail: str) -> NoReturn:
        self.failure = self.failure or (status, detail)
        raise Failure(*self.failure)

    def latency_p95(self) -> float:
        ranked = sorted(self.latencies) or [0.0]
        return ranked[math.ceil(0.95 * len(ranked)) - 1]

    def trace(self) -> bytes:
        return zlib.compress(b"".join(self._trace), 1) if self._trace else b""

    def _record(self, line: bytes, *parts: Any) -> None:
        if self._trace_room >= 0:
            line %= parts
            self._trace_room -= len(line)
            # JSON allows a line break between tokens only, where a space means the same.
            line = line[:-1].replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"
            self._trace.append(line if self._trace_room >= 0 else b'{"truncated":true}\n')

    def _exchange(self, tag: bytes, payload: bytes) -> tuple[bytes, bytes, Any]:
        """Send a request. Return the answer's tag (V a value, E an exception), bytes and value."""
        if self.failure:
            self.fail(*self.failure)
        self._deadline = time.monotonic() + self.wall_left
        try:
            while True:
                self._write(wire.frame(tag, payload))
                tag, payload = self._reader.next()
                value = codec.decode(payload)
                if tag != b"M":
                    break
                tag, payload = self._ask_model(payload)
        except (EOFError, ConnectionError):
            self.fail("exited", "")
        except (codec.CodecError, wire.FrameTooLarge) as error:
            self.fail("bad_reply", str(error))
        finally:
            self.wall_left = self._deadline - time.monotonic()
        if tag == b"V" or (
            tag == b"E" and type(value) is list and [*map(type, value)] == [str] * 2
        ):
            return tag, payload, value
        self.fail("bad_reply", value if tag == b"B" and type(value) is str else "a malformed reply")

    def _ask_model(self, payload: bytes) -> tuple[bytes, bytes]:
        asked = time.monotonic()
        answer = self.chat(payload)
        self._deadline += time.monotonic() - asked  # the model's time is not the candidate's
        if "text" not in answer:
            self.fail("error", answer["refused"])
        self._record(b'{"chat":%b,"reply":%b}\n', payload, codec.encode(answer["text"]))
        return b"M", answer["text"].encode(errors="replace")

    def _in_time(self) -> bool:
        now = time.monotonic()
        if now > self._slow_at:
            self._slow_at = math.inf
            self._on_slow()
        return now < self._deadline

    def _read(self, size: int) -> bytes:
        while self._in_time():
            try:
                return self._socket.recv(size)
            except BlockingIOError:
                pass
        self.fail("wall_limit", "")

    def _write(self, data: bytes | memoryview) -> None:
        while self._in_time():
            try:
                sent = self._socket.send(data)
            except BlockingIOError:
                continue
            if sent == len(data):
                return
            data = memoryview(data)[sent:]
        self.fail("wall_limit", "")


class Agent:
    """What a project's judge holds: `agent.act(x)` calls `act` in the candidate's container."""

    def __init__(self, link: Link) -> None:
        self.__link = link

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in self.__link.functions:
            raise _rebuilt("AttributeError", f"the agent has no function {name!r}")
        function = vars(self)[name] = functools.partial(self.__link.call, name)
        return function


def _rebuilt(name: str, message: str) -> Exception:
    base = vars(builtins).get(name)
    # These would end a judge's loop early, or the judge itself, as if all had gone well.
    unsafe = ("StopIteration", "StopAsyncIteration", "ExceptionGroup", "Exception")
    if not (isinstance(base, type) and issubclass(base, Exception)) or name in unsafe:
        return AgentError(f"{name}: {message}")
    error: Exception = _agent_error(name)(message)
    return error


@functools.cache
def _agent_error(name: str) -> type:
    members = {"__init__": Exception.__init__, "__str__": Exception.__str__}
    return type(name, (AgentError, vars(builtins)[name]), members)
