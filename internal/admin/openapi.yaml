openapi: 3.1.0
info:
  title: Trivium admin API
  version: "1"
  description: |
    A name in a path is percent-encoded, slashes too. For a name that no path can carry (`.`, `..`, `/`),
    write `-` in the path and give the name as the query parameter `name`.
    Answers may gain fields. Every failure has the shape of `Error`.
servers: [{url: /api/v1}]
security: [{basic: []}, {bearer: []}, {certificate: []}, {session: []}, {}]
paths:
  /openapi.json:
    get:
      summary: This document
      security: []
      responses:
        "200": {description: The document, content: {application/json: {schema: {type: object}}}}
  /overview:
    get:
      summary: The broker as a whole
      responses:
        "200": {description: The overview, content: {application/json: {schema: {$ref: "#/components/schemas/Overview"}}}}
        default: &error {$ref: "#/components/responses/Error"}
  /addresses:
    get:
      summary: List the addresses, by name
      parameters: &paging
        - {$ref: "#/components/parameters/search"}
        - {$ref: "#/components/parameters/offset"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/AddressPage"}}}}
        default: *error
  /addresses/{name}:
    parameters: &named [{$ref: "#/components/parameters/name"}]
    put:
      summary: Create an address, or add a routing type to it
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/NewAddress"}}}
      responses: &done
        "204": {description: Done}
        default: *error
    delete:
      summary: Delete an address that has no queues
      responses: *done
  /addresses/{name}/messages:
    parameters: *named
    post:
      summary: Send a message
      description: Answered once the broker has confirmed the message, which for a durable one is after the sync. The name may be `address::queue`.
      parameters:
        - {name: routingType, in: query, description: "Without it, the type that the address has, and ANYCAST for a new one", schema: {$ref: "#/components/schemas/RoutingType"}}
        - {name: wait, in: query, description: "Seconds to wait for room in a full address", schema: {type: number, default: 30, maximum: 300}}
        - {name: Trivium-Durable, in: header, schema: {type: boolean, default: true}}
        - {name: Trivium-Priority, in: header, schema: {type: integer, minimum: 0, maximum: 9, default: 4}}
        - {name: Trivium-Message-Id, in: header, schema: &encoded {type: string, description: Percent-encoded text}}
        - {name: Trivium-Subject, in: header, schema: *encoded}
        - {name: Trivium-Reply-To, in: header, schema: *encoded}
        - {name: Trivium-Reply-To-Type, in: header, schema: {$ref: "#/components/schemas/RoutingType"}}
        - {name: Trivium-Correlation-Id, in: header, schema: *encoded}
        - {name: Trivium-Group, in: header, schema: *encoded}
        - {name: Trivium-Group-Sequence, in: header, schema: {type: integer}}
        - {name: Trivium-Time-To-Live, in: header, description: Seconds until the message expires, schema: {type: number}}
        - {name: Trivium-Delay, in: header, description: Seconds until the message is delivered, schema: {type: number}}
        - {name: Trivium-Properties, in: header, description: "A JSON object of strings, numbers, booleans and nulls", schema: {type: string}}
      requestBody:
        content: {"*/*": {}}
      responses: *done
  /queues:
    get:
      summary: List the queues
      parameters:
        - {$ref: "#/components/parameters/search"}
        - {$ref: "#/components/parameters/offset"}
        - {$ref: "#/components/parameters/limit"}
        - {name: address, in: query, description: Only the queues of this address, schema: {type: string}}
        - name: sort
          in: query
          schema:
            default: name
            enum: [name, address, messages, ready, unacked, scheduled, bytes, consumers, oldestReadySeconds, oldestUnackedSeconds, added, acked]
        - {name: order, in: query, schema: {enum: [asc, desc], default: asc}}
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/QueuePage"}}}}
        default: *error
  /queues/{name}:
    parameters: *named
    get:
      summary: One queue
      responses:
        "200": {description: The queue, content: {application/json: {schema: {$ref: "#/components/schemas/Queue"}}}}
        default: *error
    put:
      summary: Create a queue
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/NewQueue"}}}
      responses: *done
    delete:
      summary: Delete a queue
      parameters:
        - {name: force, in: query, description: Delete it even if it has messages or consumers, schema: {type: boolean, default: false}}
      responses: *done
  /queues/{name}/why:
    parameters: *named
    get:
      summary: Why the queue's messages are not moving
      responses:
        "200": {description: The causes, content: {application/json: {schema: {$ref: "#/components/schemas/Why"}}}}
        default: *error
  /queues/{name}/consumers:
    parameters: *named
    get:
      summary: List the queue's consumers
      parameters: *paging
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/ConsumerPage"}}}}
        default: *error
  /queues/{name}/groups:
    parameters: *named
    get:
      summary: List the queue's message groups that have an owner
      parameters: *paging
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/GroupPage"}}}}
        default: *error
  /queues/{name}/pause:
    parameters: *named
    post: {summary: Stop the queue's deliveries, responses: *done}
  /queues/{name}/resume:
    parameters: *named
    post: {summary: Let a paused queue deliver again, responses: *done}
  /queues/{name}/messages:
    parameters: *named
    get:
      summary: Browse the queue
      parameters:
        - &filter {name: filter, in: query, description: A JMS selector, schema: {type: string}}
        - &after {name: after, in: query, description: "The `next` of the page before", schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 200, default: 50}}
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/MessagePage"}}}}
        default: *error
  /queues/{name}/messages/{id}/body:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: Download a message's whole body, leaving the message in the queue
      description: The search starts at `after`, so pass that of the page that listed the message.
      parameters: [*after]
      responses:
        "200": &download {description: An attachment, content: {application/octet-stream: {}}}
        default: *error
  /queues/{name}/purge:
    parameters: *named
    post:
      summary: Remove messages
      requestBody: &selection
        content: {application/json: {schema: {$ref: "#/components/schemas/Selection"}}}
      responses: &work
        "200": {$ref: "#/components/responses/Work"}
        default: *error
  /queues/{name}/move:
    parameters: *named
    post:
      summary: Move messages to another queue or address
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - {$ref: "#/components/schemas/Selection"}
                - {type: object, required: [to], properties: {to: {type: string}}}
      responses: *work
  /queues/{name}/replay:
    parameters: *named
    post:
      summary: Move dead letters back, each to the queue that it came from
      requestBody: *selection
      responses: *work
  /queues/{name}/receive:
    parameters: *named
    post:
      summary: Receive one message, under a lease
      parameters:
        - {name: wait, in: query, description: Seconds to wait for a message, schema: {type: number, default: 0, maximum: 300}}
        - {name: lease, in: query, description: Seconds after which the delivery counts as failed, schema: {type: number, default: 30, maximum: 3600}}
        - *filter
      responses:
        "200":
          description: The message's body. Its fields are in the headers that a send takes, and in these.
          headers:
            Trivium-Lease: {description: What to ack, schema: {type: string}}
            Trivium-Address: {schema: *encoded}
            Trivium-Attempts: {description: Earlier deliveries that failed, schema: {type: integer}}
            Trivium-Created: {schema: &time {type: string, format: date-time}}
          content: {"*/*": {}}
        "204": {description: No message came}
        default: *error
  /leases/{id}/ack:
    parameters: &identified [{name: id, in: path, required: true, schema: {type: string}}]
    post: {summary: "Remove a received message from its queue, answered after the sync", responses: *done}
  /leases/{id}/nack:
    parameters: *identified
    post: {summary: Give a received message back as a failed attempt, responses: *done}
  /connections:
    get:
      summary: List the connections
      parameters: *paging
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/ConnectionPage"}}}}
        default: *error
  /connections/{id}:
    parameters: *identified
    delete: {summary: Close a connection, responses: *done}
  /mqtt/sessions:
    get:
      summary: List the MQTT sessions, by client id
      parameters:
        - {name: search, in: query, description: Text that the client id holds, schema: {type: string}}
        - *after
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/MQTTSessionPage"}}}}
        default: *error
  /mqtt/sessions/{name}:
    parameters: *named
    delete: {summary: Delete the session of a client id, responses: *done}
  /mqtt/retained:
    get:
      summary: List the retained messages, by topic
      parameters:
        - {name: filter, in: query, description: An MQTT topic filter, schema: {type: string}}
        - *after
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/RetainedPage"}}}}
        default: *error
  /mqtt/retained/{name}:
    parameters: *named
    delete: {summary: Delete a topic's retained message, responses: *done}
  /mqtt/retained/{name}/body:
    parameters: *named
    get:
      summary: Download a topic's retained message
      responses:
        "200": *download
        default: *error
  /links:
    get:
      summary: List the bridges, mirrors and cluster links
      parameters: *paging
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/LinkPage"}}}}
        default: *error
  /cluster/members:
    get:
      summary: List the brokers of the cluster or pair, which a standby answers too
      parameters: *paging
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/MemberPage"}}}}
        default: *error
  /cluster/members/{name}:
    parameters: *named
    delete: {summary: "Give up an unreachable member for good, by its node id, name or URL", responses: *done}
  /cluster/rejoin:
    post: {summary: "End this node's drain, finished or not", responses: *done}
  /cluster/drain:
    post: {summary: Move this node's messages to the other nodes, responses: *work}
  /backup:
    get:
      summary: Download a backup of the running broker
      description: If the backup fails on the way, the connection is broken, so that it never looks whole.
      responses:
        "200": *download
        default: *error
  /session:
    get:
      summary: Who the caller is, and the ways to log in
      security: []
      responses: &session
        "200": {description: The session, content: {application/json: {schema: {$ref: "#/components/schemas/Session"}}}}
        default: *error
    post:
      summary: Log a browser in, with a cookie
      security: []
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Login"}}}
      responses: *session
    delete: {summary: Log a browser out, security: [], responses: *done}
  /session/oidc:
    get:
      summary: Send a browser to the issuer to log in
      security: []
      responses:
        "303": {description: "To the issuer, or to the console with the query parameter `login-error`"}
  /session/oidc/callback:
    get:
      summary: Where the issuer sends the browser back
      security: []
      responses:
        "303": {description: "To the console, after a failure with the query parameter `login-error`"}
components:
  securitySchemes:
    basic: {type: http, scheme: basic, description: A user with a password or a token}
    bearer: {type: http, scheme: bearer}
    certificate: {type: mutualTLS}
    session: {type: apiKey, in: cookie, name: trivium-session-8161, description: The name ends with the port}
  parameters:
    name: {name: name, in: path, required: true, schema: {type: string}}
    search: {name: search, in: query, description: "Text that the item's names hold, in any letter case", schema: {type: string}}
    offset: {name: offset, in: query, schema: {type: integer, minimum: 0, default: 0}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 100}}
  responses:
    Error:
      description: A failure
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Work:
      description: >
        The last `Work`. With `Accept: application/x-ndjson`, a line of `Work` twice a second, of which the last
        has `done` or `error`. Closing the connection stops the work, and what was done stays done.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Work"}}
        application/x-ndjson: {schema: {$ref: "#/components/schemas/Work"}}
  schemas:
    RoutingType: {enum: [ANYCAST, MULTICAST]}
    Error:
      type: object
      properties:
        error: {$ref: "#/components/schemas/Problem"}
    Problem:
      type: object
      properties:
        code: {enum: [invalid, unauthorized, forbidden, not-found, method-not-allowed, in-use, too-large, busy, full, unavailable, internal]}
        message: &string {type: string}
    NewAddress:
      type: object
      properties:
        routingType: &anycast {$ref: "#/components/schemas/RoutingType", default: ANYCAST}
    NewQueue:
      type: object
      properties:
        address: {type: string, description: The default is the queue's name}
        routingType: *anycast
        filter: *string
        durable: {type: boolean, default: true}
    Selection:
      type: object
      description: Without any field, every message that no consumer holds.
      properties:
        filter: {type: string, description: A JMS selector}
        ids: {type: array, minItems: 1, items: *string, description: Only the messages with these ids}
        limit: {type: integer, description: At most so many. 0 means all}
        perSecond: {type: number, description: At most so many in a second. 0 means no limit}
        preview: {type: boolean, description: Count and change nothing}
    Work:
      type: object
      properties:
        total: &integer {type: integer}
        scanned: *integer
        matched: *integer
        skipped: *integer
        destinations: &counts {type: object, additionalProperties: *integer}
        done: &boolean {type: boolean}
        error: {$ref: "#/components/schemas/Problem"}
    Login:
      type: object
      properties: {user: *string, password: *string}
    Session:
      type: object
      properties:
        authenticated: {type: boolean, description: "False if the caller must log in. An anonymous caller who is let in has no user"}
        user: *string
        roles: &strings {type: array, items: *string}
        expiresAt: *time
        password: {type: boolean, description: Whether there are users with passwords}
        issuer: {type: string, description: "The OIDC issuer that a browser can log in at, if any"}
    Overview:
      type: object
      properties:
        name: *string
        nodeId: *string
        version: *string
        startedAt: *time
        addresses: *integer
        queues: *integer
        memoryBytes: *integer
        maxMemoryBytes: *integer
        diskFull: *boolean
        connections: *counts
        drops: *counts
        blockedProducers: *integer
        messages: *integer
        added: *integer
        acked: *integer
        expired: *integer
        deadLettered: *integer
        dropped: *integer
        redelivered: *integer
    Address:
      type: object
      properties:
        name: *string
        routingTypes: {type: array, items: {$ref: "#/components/schemas/RoutingType"}}
        queues: *integer
        temporary: *boolean
        memoryBytes: *integer
        pagedBytes: *integer
        fullBecause: *string
        blockedProducers: *integer
    Queue:
      type: object
      properties:
        name: *string
        address: *string
        routingType: {$ref: "#/components/schemas/RoutingType"}
        filter: *string
        durable: *boolean
        temporary: *boolean
        paused: *boolean
        messages: *integer
        ready: *integer
        unacked: *integer
        scheduled: *integer
        paged: *integer
        bytes: *integer
        consumers: *integer
        groups: *integer
        oldestReadySeconds: &number {type: number}
        oldestUnackedSeconds: *number
        added: *integer
        acked: *integer
        expired: *integer
        deadLettered: *integer
        dropped: *integer
        redelivered: *integer
    Connection:
      type: object
      properties: {id: *integer, protocol: *string, remoteAddress: *string, user: *string, clientId: *string, connectedAt: *time}
    Consumer:
      type: object
      properties:
        connection: &connection {$ref: "#/components/schemas/Connection"}
        queue: *string
        selector: *string
        browsing: *boolean
        credit: *integer
        unacked: *integer
        oldestUnackedSeconds: *number
    Group:
      type: object
      properties: {name: *string, owner: *connection, unacked: *integer}
    Why:
      type: object
      properties:
        queue: {$ref: "#/components/schemas/Queue"}
        summary: *string
        causes: {type: array, items: {$ref: "#/components/schemas/Cause"}}
    Cause:
      type: object
      properties:
        code: *string
        text: *string
        remedy: *string
        queue: {type: string, description: Another queue to look at}
        seconds: *number
        connections: {type: array, items: *connection}
    Message:
      type: object
      properties:
        id: {type: string, description: The broker's own}
        state: {enum: [ready, unacked, scheduled]}
        attempts: *integer
        address: *string
        arrivedAt: *time
        durable: *boolean
        priority: *integer
        messageId: *string
        subject: *string
        replyTo: *string
        correlationId: *string
        group: *string
        groupSequence: *integer
        createdAt: *time
        expiresAt: *time
        deliverAt: *time
        contentType: *string
        properties: {type: object, description: "Strings, numbers, booleans and nulls"}
        bodyBytes: *integer
        body: {type: string, description: At most the first 4 KiB}
        bodyEncoding: {enum: [text, base64]}
        truncated: *boolean
    MQTTSession:
      type: object
      properties: {clientId: *string, user: *string, connected: *boolean, persistent: *boolean, expiresAt: *time, subscriptions: *strings, queues: *strings}
    Retained:
      type: object
      properties: {topic: *string, bytes: *integer, qos: *integer, expiresAt: *time}
    Link:
      type: object
      properties:
        kind: {enum: [bridge, mirror, cluster]}
        name: *string
        peer: *string
        connected: *boolean
        since: *time
        problem: *string
        queues: *strings
        addresses: *strings
        forwarded: *integer
        backlog: *integer
        lagSeconds: *number
    Member:
      type: object
      properties:
        name: *string
        nodeId: *string
        url: *string
        self: *boolean
        role: {enum: [primary, backup]}
        state: {enum: [starting, standby, active, draining, drained, unreachable]}
    MessagePage:
      type: object
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Message"}}
        next: &next {type: string, description: Absent after the last page}
    AddressPage:
      type: object
      properties: {total: *integer, items: {type: array, items: {$ref: "#/components/schemas/Address"}}}
    QueuePage:
      type: object
      properties: {total: *integer, items: {type: array, items: {$ref: "#/components/schemas/Queue"}}}
    ConnectionPage:
      type: object
      properties: {total: *integer, items: {type: array, items: {$ref: "#/components/schemas/Connection"}}}
    ConsumerPage:
      type: object
      properties: {total: *integer, items: {type: array, items: {$ref: "#/components/schemas/Consumer"}}}
    GroupPage:
      type: object
      properties: {total: *integer, items: {type: array, items: {$ref: "#/components/schemas/Group"}}}
    MQTTSessionPage:
      type: object
      properties: {next: *next, items: {type: array, items: {$ref: "#/components/schemas/MQTTSession"}}}
    RetainedPage:
      type: object
      properties: {next: *next, items: {type: array, items: {$ref: "#/components/schemas/Retained"}}}
    LinkPage:
      type: object
      properties: {total: *integer, items: {type: array, items: {$ref: "#/components/schemas/Link"}}}
    MemberPage:
      type: object
      properties: {total: *integer, items: {type: array, items: {$ref: "#/components/schemas/Member"}}}
