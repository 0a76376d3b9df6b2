# ${NOT_EXPANDED} in a comment
name: edge-1
data-directory: data
persistence-enabled: true
global-max-size: 512MiB
critical-analyzer-timeout: 90s
acceptors:
  - url: tcp://${TRIVIUM_TEST_HOST:127.0.0.1}:61616
  - url: tcp://127.0.0.1:1883
    protocols: [mqtt]
admin:
  listen: 127.0.0.1:8161
addresses:
  - name: orders
    anycast:
      - name: orders
        filter: region = 'Zürich'
  - name: news
    multicast:
address-settings:
  - match: "telemetry.#"
    max-size-bytes: 64MiB
    max-size-messages: 10000
    address-full-policy: DROP
    redelivery-delay-multiplier: 1.5
    dead-letter-address: ""
