"""The judge's container.

Process 1 only watches: it ends the container when the worker goes, and says so if its one child
dies. That child, the referee, takes orders from the worker and runs the judge on each instance. A
reply can make it use too much CPU or memory, and then the instance fails: it is not run again.

Orders: C clear the agent, F a file, A a new agent, B a batch.
Answers: K ready, R a result, M a model call, D the batch is done, L the supervisor is lost,
X the judge cannot load, Z the referee died.
"""

import contextlib
import functools
import importlib.machinery
import json
import os
import select
import signal
import socket
import sys
import time
from typing import Any

from sandgate_sandbox.guest import judges, wire
from sandgate_sandbox.guest.layout import AGENT_FOLDER, LIMITS, REPORT, SIZES, SOCKET
from sandgate_sandbox.guest.meter import Meter
from sandgate_sandbox.guest.proxy import Link
from sandgate_sandbox.guest.scratch import clear

_FLUSH_SECONDS = 0.05  # each write to the engine's stream costs about as much as a short instance
_REPORT_SECONDS = 30
_CRASHES = (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS, -signal.SIGFPE, -signal.SIGILL)
Data = dict[str, Any]


class Outbox:
    """Frames for the worker. They wait in a file that process 1 shares, so a crash loses none."""

    def __init__(self) -> None:
        self._file = os.open("/tmp/outbox", os.O_RDWR | os.O_CREAT)  # some builds lack memfd_create
        os.unlink("/tmp/outbox")
        self._stream, self._flushed = os.dup(1), 0.0

    def put(self, tag: bytes, payload: bytes = b"") -> None:
        os.write(self._file, wire.frame(tag, payload))
        if tag != b"R" or time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        data = memoryview(os.pread(self._file, os.fstat(self._file).st_size, 0))
        os.ftruncate(self._file, 0)
        os.lseek(self._file, 0, os.SEEK_SET)
        while data:
            data = data[os.write(self._stream, data) :]
        self._flushed = time.monotonic()


def main(settings: Data) -> None:
    outbox, meter = Outbox(), Meter()
    alive, held = os.pipe()
    pid = os.fork()
    if not pid:
        orders = wire.Reader(functools.partial(os.read, os.dup(0)))
        os.dup2(os.open(os.devnull, os.O_RDWR), 0)
        os.dup2(0, 1)  # a judge's prints must not reach the stream of frames
        with contextlib.suppress(EOFError):
            Referee(settings, orders, outbox).serve()
        os._exit(0)
    os.close(held)
    poll = select.poll()
    poll.register(0, 0)  # only its end: the bytes are the referee's
    poll.register(alive, 0)
    if poll.poll()[0][0] == alive:
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        # Only a kill comes from outside. Any crash may be a reply's doing, so it earns no retry.
        causes = dict.fromkeys(_CRASHES, b"error") | {-signal.SIGPROF: b"cpu_limit"}
        cause = b"memory_limit" if meter.out_of_memory() else causes.get(code)
        if cause:
            outbox.put(b"Z", cause)
    os._exit(0)


class Referee:
    def __init__(self, settings: Data, orders: wire.Reader, outbox: Outbox) -> None:
        self.settings, self.limits = settings, settings["limits"]
        self.orders, self.outbox = orders, outbox
        self.scores: dict[str, judges.Score] = {}
        self.agent: Data = {}
        self.written: list[str] = []
        self.supervisor = socket.socket(socket.AF_UNIX)
        os.mkdir(AGENT_FOLDER)

    def serve(self) -> None:
        self.outbox.put(b"K")
        while True:
            tag, payload = self.orders.next()
            if tag == b"F":
                name, _, content = payload.partition(b"\0")
                self.write_file(name.decode(), content)
            elif tag == b"C":
                self.supervisor.close()
                clear(AGENT_FOLDER)
            elif tag == b"A":
                self.admit(json.loads(payload))
            else:
                self.run_batch(json.loads(payload))

    def write_file(self, path: str, content: bytes) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)
        if path.startswith(AGENT_FOLDER) and path.endswith(".py") and len(content) > 2000:
            self.written.append(path)

    def admit(self, agent: Data) -> None:
        """Take one connection. No candidate code is alive now, and later there is no listener."""
        self.agent = agent
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(SOCKET)
            os.chmod(SOCKET, 0o666)
            listener.listen(1)
            self.outbox.put(b"K")
            self.precompile()
            self.supervisor = listener.accept()[0]
        os.unlink(SOCKET)

    def precompile(self) -> None:
        """Spare each instance the compiling. The source is hostile, so a fork does it."""
        paths, self.written = self.written, []
        if not paths:
            return
        if pid := os.fork():
            os.waitpid(pid, 0)
            return
        try:
            signal.alarm(20)
            sys.dont_write_bytecode = False
            for path in paths:
                with contextlib.suppress(Exception):
                    importlib.machinery.SourceFileLoader("", path).get_code("")
        finally:
            os._exit(0)

    def run_batch(self, batch: Data) -> None:
        judge = batch["judge"]
        if judge["digest"] not in self.scores:
            try:
                self.scores[judge["digest"]] = judges.KINDS[judge["kind"]](judge["options"])
            except BaseException as error:
                self.outbox.put(b"X", f"{type(error).__name__}: {error}".encode(errors="replace"))
                return
        until = time.monotonic() + batch["seconds"]
        for instance in batch["instances"]:
            try:
                fate = self.run_instance(judge, instance)
            except (EOFError, ConnectionError):
                self.outbox.put(b"L")
                return
            if fate != b"keep" or time.monotonic() > until:
                break
        self.outbox.put(b"D", fate)

    def run_instance(self, judge: Data, instance: Data) -> bytes:
        """Put out one result. Return what becomes of the container: keep, drop or stuck."""
        started = time.monotonic()
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(self.supervisor, [b"s"], [theirs.fileno()])
            link = Link(ours, self.limits, judge, self.ask_model, self.outbox.flush)
            signal.setitimer(signal.ITIMER_PROF, self.settings["judge_cpu_seconds"])
            found = judges.findings(self.scores[judge["digest"]], link, self.agent, instance)
            signal.setitimer(signal.ITIMER_PROF, 0)
            status, detail = link.failure or (found.get("status", "ok"), found.get("detail", ""))
            # If its socket closed, let the process end by itself, to learn how it did.
            if status == "exited":
                self.outbox.flush()
                if not select.select([self.supervisor], [], [], max(0, link.wall_left))[0]:
                    status = "wall_limit"
            report = self.stop()
        limit, code, cpu, peak, clean, split = REPORT.unpack_from(report) if report else _STUCK
        output = report[REPORT.size :]
        if LIMITS[limit] or not report:
            status, detail = LIMITS[limit] or "wall_limit", ""
        exited = status == "exited"
        if exited:
            status = "ok" if judge["kind"] == "script" and code == 0 else "error"
            detail = "" if status == "ok" else f"the process ended with status {code}"
        result = found if status == "ok" else {}
        result |= {
            "status": status,
            "success": status == "ok" and found.get("success", False),
            "detail": detail[:2000].encode(errors="replace").decode(),
            "calls": len(link.latencies),
            "interventions": link.shield.interventions,
            "latency_p95_ms": link.latency_p95() * 1000,
            "cpu_seconds": cpu,
            "wall_seconds": time.monotonic() - started,
            "peak_memory_bytes": peak,
            "exit_code": code if exited else None,
        }
        parts = [json.dumps(result).encode(), output[:split], output[split:], link.trace()]
        self.outbox.put(b"R", b"".join([SIZES.pack(*map(len, parts[:3])), *parts]))
        if clean and status != "memory_limit" and judge["kind"] != "script":
            return b"keep"
        return b"drop" if report else b"stuck"

    def stop(self) -> bytes:
        """End the instance and fetch the supervisor's report: nothing, if it is held up."""
        self.supervisor.send(b"x")
        self.supervisor.settimeout(_REPORT_SECONDS)
        try:
            return wire.Reader(self.supervisor.recv).next()[1]
        except TimeoutError:
            return b""

    def ask_model(self, messages: bytes) -> Data:
        self.outbox.put(b"M", messages)
        answer: Data = json.loads(self.orders.next()[1])
        return answer


_STUCK = (0, 0, 0.0, 0, False, 0)
