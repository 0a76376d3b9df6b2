"""Clients that carry on through a failover. The arguments are mqtt or stomp, and each broker's HOST:PORT.

Each sends numbered messages and lets a backlog of them build up, until a line of input ends the sending.
It prints "confirmed N" and "received N", and runs until it is killed.
"""

import contextlib
import itertools
import queue
import select
import sys
import time
from collections.abc import Iterator
from typing import Any

import stomp
from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

BROKERS = [(host, int(port)) for host, port in (address.split(":") for address in sys.argv[2:])]


def say(word: str, number: int) -> None:
    sys.stdout.write(f"{word} {number}\n")
    sys.stdout.flush()


def numbers() -> Iterator[int]:
    for number in itertools.count():
        if select.select([sys.stdin], [], [], 0.005)[0]:
            return
        yield number


class Device:
    """A persistent session that subscribes once, and relies on the broker to remember that."""

    def __init__(self, client_id: str) -> None:
        self.client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id=client_id, clean_session=False)
        self.brokers = itertools.cycle(BROKERS)
        self.answered: set[int] = set()
        self.client.on_subscribe = lambda _client, _data, mid, _reasons, _properties: self.answered.add(mid)
        self.client.on_publish = lambda _client, _data, mid, _reason, _properties: self.answered.add(mid)

    def turn(self) -> None:
        if self.client.loop(0.001) != MQTTErrorCode.MQTT_ERR_SUCCESS:
            time.sleep(0.02)
            with contextlib.suppress(OSError):
                self.client.connect(*next(self.brokers))

    def await_answer(self, mid: int | None) -> None:
        while mid not in self.answered:
            self.turn()
        self.answered.remove(mid)

    def subscribe(self) -> None:
        self.client.connect(*next(self.brokers))
        self.await_answer(self.client.subscribe("steady/mqtt", qos=1)[1])


def run_mqtt() -> None:
    awake, asleep = Device("awake"), Device("asleep")
    awake.client.on_message = lambda _client, _data, message: say("echoed", int(message.payload))
    asleep.client.on_message = lambda _client, _data, message: say("received", int(message.payload))
    asleep.subscribe()
    asleep.client.disconnect()
    awake.subscribe()
    for number in numbers():
        awake.await_answer(awake.client.publish("steady/mqtt", str(number), qos=1).mid)
        say("confirmed", number)
    say("finished", 0)
    while True:
        asleep.turn()
        awake.turn()


class Script(stomp.ConnectionListener):
    """One connection, to whichever broker answers. It acks half of what it is sent, and the rest at the end."""

    def __init__(self) -> None:
        self.events: queue.Queue[str | None] = queue.Queue()
        self.messages: queue.Queue[Any] = queue.Queue()
        self.connection = stomp.Connection12(BROKERS, reconnect_attempts_max=1, reconnect_sleep_initial=0.02)
        self.connection.set_listener("script", self)
        self.connection.connect()
        self.connection.subscribe("/queue/steady.stomp", "1", ack="client-individual")

    def on_receipt(self, frame: Any) -> None:
        self.events.put(frame.headers["receipt-id"])

    def on_message(self, frame: Any) -> None:
        self.messages.put(frame)

    def on_disconnected(self) -> None:
        self.events.put(None)
        self.messages.put(None)

    def send(self, number: int) -> None:
        self.connection.send("/queue/steady.stomp", str(number), persistent="true", receipt=str(number))
        if self.events.get() != str(number):
            raise ConnectionError

    def receive(self) -> None:
        frame = self.messages.get()
        if frame is None:
            raise ConnectionError
        say("received", int(frame.body))
        self.connection.ack(frame.headers["ack"])


def run_stomp() -> None:
    script: Script | None = None

    def persist(step: str, *arguments: int) -> None:
        nonlocal script
        while True:
            try:
                script = script or Script()
                getattr(script, step)(*arguments)
                return
            except (OSError, stomp.exception.StompException):
                script = None
                time.sleep(0.02)

    for number in numbers():
        persist("send", number)
        say("confirmed", number)
        if number % 2 == 1:
            persist("receive")
    say("finished", 0)
    while True:
        persist("receive")


{"mqtt": run_mqtt, "stomp": run_stomp}[sys.argv[1]]()
