"""The driver's end of the line protocol that docs/interop.md describes."""

import base64
import json
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

BINARY_PREFIX = "ID:AMQP_BINARY:"

_TEXT_FIELDS: dict[str, tuple[str, Callable[[str], object]]] = {
    "priority": ("priority", int),
    "group": ("JMSXGroupID", str),
    "groupSequence": ("JMSXGroupSeq", int),
    "id": ("NATIVE_MESSAGE_ID", str),
    "subject": ("type", str),
    "created": ("timestamp", int),
    "deliverAt": ("AMQ_SCHEDULED_TIME", int),
}

_writing = threading.Lock()


def _write(line: Json) -> None:
    with _writing:
        print(json.dumps(line), flush=True)


class Client:
    """One connection. An operation is a method do_OPERATION, which takes the request and returns when it is done."""

    def __init__(self, login: Json) -> None:
        self.login = login
        self.manual: bool = login.get("manual", False)
        self._received: list[Any] = []

    def deliver(self, native: Any, body: bytes | bytearray, message: Json) -> None:
        self._received.append(native)
        message["body"] = base64.b64encode(body).decode()
        _write({"connection": self.login["connection"], "token": len(self._received), "message": message})

    def fail(self, reason: object) -> None:
        _write({"connection": self.login["connection"], "error": str(reason)})

    def received(self, request: Json) -> Any:
        return self._received[request["token"] - 1]


def body_of(message: Json) -> bytes:
    return base64.b64decode(message.get("body", ""))


def correlation_value(text: str) -> str | bytes:
    return bytes.fromhex(text.removeprefix(BINARY_PREFIX)) if text.startswith(BINARY_PREFIX) else text


def binary_correlation(data: bytes) -> str:
    return BINARY_PREFIX + data.hex().upper()


def text_fields(message: Json) -> dict[str, str]:
    """Returns what STOMP sends as headers and MQTT as user properties."""
    fields = {name: message[field] for field, (name, _) in _TEXT_FIELDS.items() if field in message}
    fields |= message.get("properties", {})
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in fields.items()}


def from_text_fields(fields: dict[str, str]) -> Json:
    message = {field: parse(fields[name]) for field, (name, parse) in _TEXT_FIELDS.items() if name in fields}
    return message | {"properties": fields}


def serve(connect: Callable[[Json], Client]) -> None:
    clients: dict[int, Client] = {}

    def handle(request: Json) -> None:
        line = {"id": request["id"]}
        number, operation = request["connection"], request["operation"]
        try:
            if operation == "connect":
                clients[number] = connect(request)
            elif operation != "ping":
                client = clients.pop(number) if operation == "close" else clients[number]
                line |= getattr(client, f"do_{operation}")(request) or {}
        except Exception as error:
            line["error"] = f"{type(error).__name__}: {error}"
        _write(line)

    for text in sys.stdin.buffer:
        threading.Thread(target=handle, args=[json.loads(text)], daemon=True).start()
    # The threads of connections that were left open would keep the process alive.
    os._exit(0)
