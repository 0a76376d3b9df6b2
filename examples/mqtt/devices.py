"""Two thermometers each connect over MQTT, publish a reading, and leave."""

import json
import sys

from paho.mqtt import publish

READINGS = {"hall": 21.5, "roof": 4.0}


def main(host: str = "127.0.0.1", port: str = "1883") -> None:
    for device, celsius in READINGS.items():
        # At QoS 1, this returns once the reading is on the broker's disk.
        payload = json.dumps({"celsius": celsius})
        publish.single(f"sensors/{device}", payload, qos=1, hostname=host, port=int(port), client_id=device)


if __name__ == "__main__":
    main(*sys.argv[1:])
