"""Real HTTP and SMTP servers on loopback that keep what they receive."""

import contextlib
import email
import email.policy
import queue
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from aiosmtpd.controller import Controller


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def webhook_receiver(port=0):
    """`.received` gets (headers, body); `.statuses` are the next answers, then 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.received.put((self.headers, body))
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        server.received, server.statuses = queue.Queue(), []
        server.target = webhook_target(server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def mail_receiver(port=None, **options):
    """`.received` gets (recipients, message)."""

    class Handler:
        async def handle_DATA(self, _server, _session, envelope):
            message = email.message_from_bytes(envelope.content, policy=email.policy.default)
            server.received.put((envelope.rcpt_tos, message))
            return "250 OK"

    names = {"hostname": "127.0.0.1", "server_hostname": "localhost"}
    server = Controller(Handler(), port=port or free_port(), ready_timeout=60, **names, **options)
    server.received, server.target = queue.Queue(), mail_target(server.port)
    server.start()
    try:
        yield server
    finally:
        server.stop()


def webhook_target(port):
    return {"kind": "webhook", "url": f"http://127.0.0.1:{port}/hook/password-in-path"}


def mail_target(port):
    addresses = {"to": ["ops@example.com"], "sender": "gate@example.com"}
    return {"kind": "email", "host": "127.0.0.1", "port": port, **addresses}
