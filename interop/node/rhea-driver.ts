// The driver for rhea, with its default options, over TCP, TLS or WebSocket.

import { once } from "node:events";
import rhea, { type ConnectionOptions, type EventContext, type Message as AmqpMessage, type Receiver } from "rhea";
import WebSocket from "ws";
import { authority, binaryCorrelation, bodyOf, correlationValue, serve } from "./line-protocol.js";
import type { Login, Message } from "./line-protocol.js";

const deliveryTime = "x-opt-delivery-time";
const ulongPrefix = "ID:AMQP_ULONG:";

interface Section {
  content: Buffer | Buffer[];
}

function connectionOptions(login: Login): ConnectionOptions {
  const url = new URL(login.url);
  const common = { reconnect: false, username: login.user, password: login.password };
  if (url.protocol.startsWith("ws")) {
    const details: unknown = rhea.websocket_connect(WebSocket)(login.url, ["amqp"], authority(login));
    return { ...common, connection_details: details } as ConnectionOptions;
  }
  const endpoint = { ...common, host: url.hostname, port: Number(url.port) };
  return url.protocol === "tls:" ? { ...endpoint, transport: "tls", ...authority(login) } : endpoint;
}

function toAmqp(message: Message): AmqpMessage {
  return {
    body: message.text ? bodyOf(message).toString() : (rhea.message.data_section(bodyOf(message)) as unknown),
    content_type: message.contentType,
    durable: message.durable,
    priority: message.priority,
    reply_to: message.replyTo?.address,
    correlation_id: message.correlation?.startsWith(ulongPrefix)
      ? Number(message.correlation.slice(ulongPrefix.length))
      : wireCorrelation(message.correlation && correlationValue(message.correlation)),
    message_id: message.id,
    subject: message.subject,
    creation_time: message.created ? new Date(message.created) : undefined,
    message_annotations: message.deliverAt ? { [deliveryTime]: rhea.types.wrap_long(message.deliverAt) } : undefined,
    group_id: message.group,
    group_sequence: message.groupSequence,
    ttl: message.expires && message.expires - Date.now(),
    application_properties: message.properties,
  };
}

// rhea would send a bare Buffer as a uuid.
function wireCorrelation(value: AmqpMessage["correlation_id"]): AmqpMessage["correlation_id"] {
  return Buffer.isBuffer(value) ? (rhea.types.wrap_binary(value) as unknown as Buffer) : value;
}

function fromAmqp(native: AmqpMessage): Message {
  const body = native.body as string | Buffer | Section | undefined;
  const data = typeof body === "string" || Buffer.isBuffer(body) ? Buffer.from(body) : (body?.content ?? []);
  const correlation = typeof native.correlation_id === "number" ? ulongPrefix + native.correlation_id : native.correlation_id;
  return {
    body: Buffer.concat([data].flat()).toString("base64"),
    text: typeof body === "string",
    contentType: native.content_type,
    durable: native.durable,
    priority: native.priority,
    replyTo: { address: native.reply_to },
    correlation: Buffer.isBuffer(correlation) ? binaryCorrelation(correlation) : correlation,
    id: native.message_id?.toString(),
    subject: native.subject,
    created: native.creation_time?.getTime(),
    deliverAt: native.message_annotations?.[deliveryTime] as number | undefined,
    group: native.group_id,
    groupSequence: native.group_sequence,
    expires: native.absolute_expiry_time?.getTime() ?? (native.ttl && Date.now() + native.ttl),
    properties: native.application_properties,
    redelivered: (native.delivery_count ?? 0) > 0,
  };
}

serve<EventContext>(async (login, events) => {
  const container = rhea.create_container({ id: login.clientId });
  container.on("error", (error: Error) => events.fail(error.message));
  container.on("disconnected", (context: EventContext) => events.fail(`disconnected: ${context.error?.message}`));
  container.on("rejected", (context: EventContext) => events.fail(`rejected: ${JSON.stringify(context.delivery?.remote_state)}`));
  container.on("released", () => events.fail("released"));
  container.on("message", (context: EventContext) => events.deliver(context, fromAmqp(context.message!)));
  const connection = container.connect(connectionOptions(login));
  await once(connection, "connection_open");

  async function opened(receiver: Receiver): Promise<string> {
    await once(receiver, "receiver_open");
    // A refusal is an attach with no source, and the detach behind it has the reason.
    return receiver.source?.address ?? Promise.reject(new Error(await events.failure));
  }

  async function transfer(address: string, kind: string | undefined, messages: AmqpMessage[]): Promise<void> {
    const sender = connection.open_sender({ target: { address, capabilities: kind && [kind] } });
    await once(sender, "sendable");
    let unconfirmed = messages.length;
    await new Promise<void>((resolve) => {
      sender.on("accepted", () => --unconfirmed === 0 && resolve());
      messages.forEach((message) => sender.send(message));
    });
  }

  return {
    subscribe: ({ destination, selector, durableName }) =>
      opened(
        connection.open_receiver({
          autoaccept: !login.manual,
          name: durableName,
          source: {
            address: destination.address,
            capabilities: [destination.kind!],
            ...(selector && { filter: rhea.filter.selector(selector) as Record<string, unknown> }),
            ...(durableName && { durable: 2, expiry_policy: "never" }),
          },
        }),
      ),
    temporary: async () => ({
      address: await opened(connection.open_receiver({ source: { dynamic: true } as rhea.Source })),
    }),
    send: (to, messages) => transfer(to.address, to.kind, messages.map(toAmqp)),
    answer({ message: request }, reply) {
      if (!request?.reply_to) {
        throw new Error("the request has no reply-to");
      }
      const correlation_id = wireCorrelation(request.correlation_id);
      return transfer(request.reply_to, undefined, [{ ...toAmqp(reply), correlation_id }]);
    },
    settle: ({ delivery }, refuse) => (refuse ? delivery!.modified({ delivery_failed: true }) : delivery!.accept()),
    close() {
      connection.close();
      return once(connection, "connection_close");
    },
  };
});
