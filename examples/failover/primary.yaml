name: primary
# The same directory as the backup's. Between two machines, it is on a shared file system.
data-directory: shared
ha-policy:
  role: primary
acceptors:
  - url: tcp://${PRIMARY:127.0.0.1:61616}
