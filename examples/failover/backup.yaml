name: backup
data-directory: shared
ha-policy:
  role: backup
acceptors:
  - url: tcp://${BACKUP:127.0.0.1:61617}
