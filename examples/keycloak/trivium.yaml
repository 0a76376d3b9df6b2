logins:
  oidc:
    - issuer: ${ISSUER:http://127.0.0.1:8080/realms/acme}
      audience: trivium
      console-client-id: trivium-console
security-settings:
  - match: "#"
    send: [backend]
    consume: [backend]
    createAddress: [backend]
    createDurableQueue: [backend]
    createNonDurableQueue: [backend]
    manage: [admin]
