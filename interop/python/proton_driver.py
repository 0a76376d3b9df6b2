"""The driver for Qpid Proton Python, with its default options."""

import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from proton import Delivery, Link, Message, SSLDomain, symbol
from proton.handlers import MessagingHandler
from proton.reactor import ApplicationEvent, Container, DurableSubscription, EventInjector, LinkOption, Selector

import line_protocol
from line_protocol import Json

DELIVERY_TIME = symbol("x-opt-delivery-time")
ULONG_PREFIX = "ID:AMQP_ULONG:"


class Capability(LinkOption):
    """Says whether a link's address is a queue or a topic."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def apply(self, link: Link) -> None:
        (link.target if link.is_sender else link.source).capabilities.put_object(symbol(self.kind))


class Proton(line_protocol.Client, MessagingHandler):
    """Proton's objects belong to the container's thread, so each operation is handed to it."""

    def __init__(self, login: Json) -> None:
        line_protocol.Client.__init__(self, login)
        MessagingHandler.__init__(self, auto_accept=not self.manual)
        # Each open, acceptance and close puts None here, and each failure its reason.
        self.outcomes: queue.Queue[str | None] = queue.Queue()
        self.injector = EventInjector()
        self.container = Container(self)
        self.container.container_id = login["clientId"]
        self.thread = threading.Thread(target=self.container.run, daemon=True)
        self.thread.start()
        self.await_outcome()

    def on_start(self, _event: Any) -> None:
        url = urlsplit(self.login["url"])
        options: Json = {name: self.login[name] for name in ("user", "password") if name in self.login}
        if "authorityFile" in self.login and url.scheme == "tls":
            options["ssl_domain"] = domain = SSLDomain(SSLDomain.MODE_CLIENT)
            domain.set_trusted_ca_db(self.login["authorityFile"])
            domain.set_peer_authentication(SSLDomain.VERIFY_PEER_NAME)
        self.container.selectable(self.injector)
        scheme = {"tcp": "amqp", "tls": "amqps"}[url.scheme]
        self.connection = self.container.connect(f"{scheme}://{url.netloc}", reconnect=False, **options)

    def on_task(self, event: Any) -> None:
        try:
            event.subject()
        except Exception as error:
            self.ended(repr(error))

    def on_connection_opened(self, _event: Any) -> None:
        self.outcomes.put(None)

    def on_link_opened(self, event: Any) -> None:
        if event.link.is_receiver and event.link.remote_source.address:
            self.address = event.link.remote_source.address
            self.outcomes.put(None)

    def on_accepted(self, _event: Any) -> None:
        self.outcomes.put(None)

    def on_rejected(self, event: Any) -> None:
        self.ended(f"rejected: {event.delivery.remote.condition}")

    def on_released(self, _event: Any) -> None:
        self.ended("released")

    def on_link_error(self, event: Any) -> None:
        self.ended(f"detached: {event.link.remote_condition}")

    def on_connection_error(self, event: Any) -> None:
        self.ended(f"closed: {event.connection.remote_condition}")

    def on_transport_closed(self, event: Any) -> None:
        self.ended(f"disconnected: {event.transport.condition}")
        self.injector.close()

    def on_message(self, event: Any) -> None:
        body = event.message.body
        data = body.encode() if isinstance(body, str) else bytes(body or b"")
        self.deliver((event.delivery, event.message), data, from_amqp(event.message))

    def ended(self, reason: str) -> None:
        self.outcomes.put(reason)
        self.fail(reason)

    def await_outcome(self) -> None:
        if reason := self.outcomes.get():
            raise ConnectionError(reason)

    def run(self, task: Callable[[], object], outcomes: int = 1) -> None:
        self.injector.trigger(ApplicationEvent("task", subject=task))
        for _ in range(outcomes):
            self.await_outcome()

    def do_subscribe(self, request: Json) -> None:
        source, name = request["destination"], request.get("durableName")
        options: list[LinkOption] = [Capability(source["kind"])]
        if "selector" in request:
            options.append(Selector(request["selector"]))
        if name:
            options.append(DurableSubscription())
        self.run(lambda: self.container.create_receiver(self.connection, source["address"], name=name, options=options))

    def do_temporary(self, _request: Json) -> Json:
        self.run(lambda: self.container.create_receiver(self.connection, dynamic=True))
        return {"destination": {"address": self.address}}

    def do_send(self, request: Json) -> None:
        target = request["destination"]
        self.transfer(target["address"], Capability(target["kind"]), [to_amqp(each) for each in request["messages"]])

    def do_answer(self, request: Json) -> None:
        _, asked = self.received(request)
        if not asked.reply_to:
            raise ValueError("the request has no reply-to")
        reply = to_amqp(request["messages"][0])
        reply.correlation_id = correlation_of(asked)
        self.transfer(asked.reply_to, None, [reply])

    def transfer(self, address: str, option: LinkOption | None, messages: list[Message]) -> None:
        def task() -> None:
            # The default name is the address, so a second link to it would collide with the first.
            name = f"sender-{time.monotonic_ns()}"
            sender = self.container.create_sender(self.connection, address, name=name, options=option)
            for message in messages:
                sender.send(message)

        self.run(task, len(messages))

    def do_settle(self, request: Json) -> None:
        def task() -> None:
            delivery, _ = self.received(request)
            delivery.local.failed = bool(request.get("refuse"))
            delivery.update(Delivery.MODIFIED if request.get("refuse") else Delivery.ACCEPTED)
            delivery.settle()

        self.run(task, 0)

    def do_close(self, _request: Json) -> None:
        if self.thread.is_alive():
            self.run(self.connection.close, 0)
            self.thread.join()
        # Proton leaves the pipe open, and its select() fails past 1,024 descriptors.
        for descriptor in self.injector.pipe:
            os.close(descriptor)


def to_amqp(message: Json) -> Message:
    body = line_protocol.body_of(message)
    native = Message(body.decode() if message.get("text") else body, inferred=True)
    native.durable = message.get("durable", False)
    native.priority = message.get("priority", Message.DEFAULT_PRIORITY)
    native.properties = message.get("properties")
    if "contentType" in message:
        native.content_type = message["contentType"]
    if "replyTo" in message:
        native.reply_to = message["replyTo"]["address"]
    if message.get("correlation", "").startswith(ULONG_PREFIX):
        native.correlation_id = int(message["correlation"].removeprefix(ULONG_PREFIX))
    elif "correlation" in message:
        native.correlation_id = line_protocol.correlation_value(message["correlation"])
    native.id = message.get("id")
    if "subject" in message:
        native.subject = message["subject"]
    if "created" in message:
        # Proton takes seconds and cuts off what is less than a millisecond, so a float must not fall short.
        native.creation_time = (message["created"] + 0.5) / 1000
    if "deliverAt" in message:
        native.annotations = {DELIVERY_TIME: message["deliverAt"]}
    if "group" in message:
        native.group_id, native.group_sequence = message["group"], message.get("groupSequence", 0)
    if "expires" in message:
        native.ttl = message["expires"] / 1000 - time.time()
    return native


def correlation_of(native: Any) -> Any:
    # Proton reads binary as a memoryview, and silently drops one that it is given.
    return bytes(native.correlation_id) if isinstance(native.correlation_id, memoryview) else native.correlation_id


def from_amqp(native: Any) -> Json:
    correlation = correlation_of(native)
    if isinstance(correlation, bytes):
        correlation = line_protocol.binary_correlation(correlation)
    elif isinstance(correlation, int):
        correlation = f"{ULONG_PREFIX}{int(correlation)}"
    return {
        "text": isinstance(native.body, str),
        # Proton reads a missing content type as the symbol "None".
        "contentType": None if native.content_type == "None" else native.content_type,
        "durable": native.durable,
        "priority": native.priority,
        "replyTo": {"address": native.reply_to},
        "correlation": correlation,
        "id": native.id,
        "subject": native.subject,
        "created": round(native.creation_time * 1000),
        "deliverAt": (native.annotations or {}).get(DELIVERY_TIME),
        "group": native.group_id,
        "groupSequence": native.group_sequence,
        "expires": int(1000 * (native.expiry_time or (native.ttl and time.time() + native.ttl))),
        "properties": {
            name: value for name, value in (native.properties or {}).items() if isinstance(value, str | int | float)
        },
        "redelivered": native.delivery_count > 0,
    }


line_protocol.serve(Proton)
