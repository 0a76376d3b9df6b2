"""The driver for stomp.py, with its default connection, which speaks STOMP 1.1."""

import queue
import uuid
from typing import Any
from urllib.parse import urlsplit

import stomp

import line_protocol
from line_protocol import Json

SUBSCRIPTION = "only"


class Stomp(line_protocol.Client, stomp.ConnectionListener):
    def __init__(self, login: Json) -> None:
        super().__init__(login)
        url = urlsplit(login["url"])
        hosts = [(url.hostname, url.port)]
        # Each CONNECTED and RECEIPT puts None here, and each failure its reason.
        self.outcomes: queue.Queue[str | None] = queue.Queue()
        self.connection = stomp.Connection(hosts, auto_decode=False, auto_content_length=False)
        if url.scheme == "tls":
            self.connection.set_ssl(hosts, ca_certs=login.get("authorityFile"))
        self.connection.set_listener("driver", self)
        self.connection.connect(login.get("user"), login.get("password"), headers={"client-id": login["clientId"]})
        self.await_outcome()

    def on_connected(self, _frame: Any) -> None:
        self.outcomes.put(None)

    def on_receipt(self, _frame: Any) -> None:
        self.outcomes.put(None)

    def on_error(self, frame: Any) -> None:
        self.ended(f"ERROR: {frame.headers.get('message')}")

    def on_disconnected(self) -> None:
        self.ended("disconnected")

    def ended(self, reason: str) -> None:
        self.outcomes.put(reason)
        self.fail(reason)

    def on_message(self, frame: Any) -> None:
        headers = frame.headers
        message = line_protocol.from_text_fields(headers) | {
            "durable": headers.get("persistent") == "true",
            "contentType": headers.get("content-type"),
            "replyTo": {"address": headers.get("reply-to")},
            "correlation": headers.get("correlation-id"),
            "expires": int(headers.get("expires", 0)),
            "redelivered": headers.get("redelivered") == "true",
        }
        self.deliver(headers, frame.body, message)

    def await_outcome(self) -> None:
        if reason := self.outcomes.get():
            raise ConnectionError(reason)

    def do_subscribe(self, request: Json) -> None:
        headers = {"selector": request.get("selector"), "durable-subscription-name": request.get("durableName")}
        mode = "client-individual" if self.manual else "auto"
        self.connection.subscribe(request["destination"]["address"], SUBSCRIPTION, mode, with_receipt(headers))
        self.await_outcome()

    def do_temporary(self, _request: Json) -> Json:
        request = {"destination": {"address": f"/temp-queue/{uuid.uuid4()}"}}
        self.do_subscribe(request)
        return request

    def do_send(self, request: Json) -> None:
        for message in request["messages"]:
            self.write(request["destination"]["address"], message)
        for _ in request["messages"]:
            self.await_outcome()

    def do_answer(self, request: Json) -> None:
        asked = self.received(request)
        self.write(asked["reply-to"], request["messages"][0] | {"correlation": asked["correlation-id"]})
        self.await_outcome()

    def write(self, destination: str, message: Json) -> None:
        body = line_protocol.body_of(message)
        headers = line_protocol.text_fields(message) | {
            "content-length": None if message.get("text") else len(body),
            "persistent": "true" if message.get("durable") else None,
            "reply-to": message.get("replyTo", {}).get("address"),
            "correlation-id": message.get("correlation"),
            "expires": message.get("expires"),
        }
        self.connection.send(destination, body, message.get("contentType"), with_receipt(headers))

    def do_settle(self, request: Json) -> None:
        settle = self.connection.nack if request.get("refuse") else self.connection.ack
        settle(self.received(request)["message-id"], SUBSCRIPTION, receipt="settled")
        self.await_outcome()

    def do_close(self, _request: Json) -> None:
        if self.connection.is_connected():
            self.connection.disconnect()
            # Either the receipt or the end of the connection will do.
            self.outcomes.get()


def with_receipt(headers: Json) -> Json:
    return {name: value for name, value in headers.items() if value is not None} | {"receipt": str(uuid.uuid4())}


line_protocol.serve(Stomp)
