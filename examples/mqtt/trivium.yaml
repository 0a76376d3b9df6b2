addresses:
  # The MQTT topic sensors/hall is the address sensors.hall. This queue collects them all, also while the back end is down.
  - name: "sensors.#"
    multicast:
      - name: readings
address-settings:
  # MQTT 3 has no content type. Without this, JMS gets a BytesMessage.
  - match: "sensors.#"
    untyped-body: text
