# The settings are described in /usr/share/doc/trivium/docs/configuration.md.
data-directory: /var/lib/trivium

# To serve the network, first add a user, and then change 127.0.0.1 to 0.0.0.0:
#   sudo -u trivium trivium user add NAME --role admin --config /etc/trivium/trivium.yaml
acceptors:
  - url: tcp://127.0.0.1:61616
  - url: tcp://127.0.0.1:5672
    protocols: [amqp]
  - url: tcp://127.0.0.1:61613
    protocols: [stomp]
  - url: tcp://127.0.0.1:1883
    protocols: [mqtt]
admin:
  listen: 127.0.0.1:8161
