"""Publishes two readings over MQTT 5, and receives them through a wildcard."""

import queue
import sys

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

READINGS = {"sensors/hall": 21.5, "sensors/roof": 4.0}


def main(host: str = "127.0.0.1", port: str = "1883") -> None:
    inbox: queue.Queue[mqtt.MQTTMessage] = queue.Queue()
    client = mqtt.Client(CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
    client.on_message = lambda _client, _data, message: inbox.put(message)
    client.connect(host, int(port))
    client.loop_start()
    client.subscribe("sensors/+", qos=1)

    # A JMS consumer of the topic sensors.# gets each as a TextMessage with the property "unit".
    properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
    properties.ContentType = "text/plain"
    properties.UserProperty = [("unit", "celsius")]
    for topic, value in READINGS.items():
        client.publish(topic, str(value), qos=1, properties=properties)

    for _ in READINGS:
        message = inbox.get(timeout=30)
        unit = dict(getattr(message.properties, "UserProperty", [])).get("unit")
        print(f"{message.topic}: {message.payload.decode()} {unit}")
    client.disconnect()
    client.loop_stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
