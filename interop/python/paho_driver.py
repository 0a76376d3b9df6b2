"""The driver for Eclipse Paho Python. Its argument is the MQTT version, 3.1.1 or 5."""

import queue
import sys
import time
from typing import Any
from urllib.parse import urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

import line_protocol
from line_protocol import Json

IS_VERSION_5 = sys.argv[1] == "5"


class Paho(line_protocol.Client):
    def __init__(self, login: Json) -> None:
        super().__init__(login)
        url = urlsplit(login["url"])
        clean = not login.get("keepSession")
        self.reasons: queue.Queue[ReasonCode] = queue.Queue()
        self.client = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            client_id=login["clientId"],
            protocol=mqtt.MQTTv5 if IS_VERSION_5 else mqtt.MQTTv311,
            clean_session=None if IS_VERSION_5 else clean,
            transport="websockets" if url.scheme.startswith("ws") else "tcp",
            reconnect_on_failure=False,
            manual_ack=self.manual,
        )
        if url.scheme in ("tls", "wss"):
            self.client.tls_set(login.get("authorityFile"))
        self.client.username_pw_set(login.get("user"), login.get("password"))
        self.client.on_connect = lambda _client, _data, _flags, reason, _properties: self.reasons.put(reason)
        self.client.on_subscribe = lambda _client, _data, _id, reasons, _properties: self.reasons.put(reasons[0])
        self.client.on_publish = lambda _client, _data, _id, reason, _properties: self.reasons.put(reason)
        self.client.on_disconnect = self.disconnected
        self.client.on_message = lambda _client, _data, native: self.deliver(native, native.payload, from_mqtt(native))
        options: dict[str, Any] = {}
        if IS_VERSION_5:
            properties = new_properties(PacketTypes.CONNECT, {"SessionExpiryInterval": None if clean else 3600})
            options = {"clean_start": clean, "properties": properties}
        self.client.connect(str(url.hostname), url.port or 1883, **options)
        self.client.loop_start()
        self.await_reason()

    def disconnected(self, _client: mqtt.Client, _data: Any, _flags: Any, reason: ReasonCode, _properties: Any) -> None:
        self.reasons.put(reason)
        self.fail(f"disconnected: {reason}")

    def await_reason(self) -> None:
        reason = self.reasons.get()
        if reason.is_failure:
            raise ConnectionError(str(reason))

    def do_subscribe(self, request: Json) -> None:
        self.client.subscribe(request["destination"]["address"], qos=1)
        self.await_reason()

    def do_send(self, request: Json) -> None:
        for message in request["messages"]:
            self.publish(request["destination"]["address"], message, {})
        for _ in request["messages"]:
            self.await_reason()

    def do_answer(self, request: Json) -> None:
        asked = self.received(request).properties
        self.publish(asked.ResponseTopic, request["messages"][0], {"CorrelationData": asked.CorrelationData})
        self.await_reason()

    def publish(self, topic: str, message: Json, extra: Json) -> None:
        properties = new_properties(PacketTypes.PUBLISH, to_mqtt(message) | extra) if IS_VERSION_5 else None
        self.client.publish(topic, line_protocol.body_of(message), int("durable" in message), properties=properties)

    def do_settle(self, request: Json) -> None:
        native = self.received(request)
        self.client.ack(native.mid, native.qos)

    def do_close(self, _request: Json) -> None:
        if self.client.disconnect() == mqtt.MQTT_ERR_SUCCESS:
            self.await_reason()


def new_properties(packet_type: int, values: Json) -> Properties:
    properties = Properties(packet_type)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        if value:
            setattr(properties, name, value)
    return properties


def to_mqtt(message: Json) -> Json:
    correlation = line_protocol.correlation_value(message.get("correlation", ""))
    return {
        "PayloadFormatIndicator": int(message.get("text", False)),
        "ContentType": message.get("contentType"),
        "ResponseTopic": message.get("replyTo", {}).get("address"),
        "CorrelationData": correlation.encode() if isinstance(correlation, str) else correlation,
        "MessageExpiryInterval": "expires" in message and int(message["expires"] / 1000 - time.time()),
        "UserProperty": list(line_protocol.text_fields(message).items()),
    }


def from_mqtt(native: mqtt.MQTTMessage) -> Json:
    if not IS_VERSION_5:
        return {"durable": native.qos > 0}
    values = vars(native.properties)
    data = values.get("CorrelationData", b"")
    try:
        correlation = data.decode()
    except UnicodeDecodeError:
        correlation = line_protocol.binary_correlation(data)
    interval = values.get("MessageExpiryInterval")
    return line_protocol.from_text_fields(dict(values.get("UserProperty", []))) | {
        "durable": native.qos > 0,
        "text": values.get("PayloadFormatIndicator") == 1,
        "contentType": values.get("ContentType"),
        "replyTo": {"address": values.get("ResponseTopic")},
        "correlation": correlation,
        "expires": interval and int((time.time() + interval) * 1000),
    }


line_protocol.serve(Paho)
