"""Two thermometers each connect over MQTT, publish a reading, and leave."""

import json
import sys

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

READINGS = {"hall": 21.5, "roof": 4.0}


def main(host: str = "127.0.0.1", port: str = "1883") -> None:
    for device, celsius in READINGS.items():
        client = Client(CallbackAPIVersion.VERSION2, client_id=device)
        client.connect(host, int(port))
        client.loop_start()
        # At QoS 1, the wait ends once the reading is on the broker's disk.
        client.publish(f"sensors/{device}", json.dumps({"celsius": celsius}), qos=1).wait_for_publish()
        client.disconnect()
        client.loop_stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
