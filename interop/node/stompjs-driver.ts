// The driver for @stomp/stompjs, which speaks STOMP 1.2 over WebSocket.

import { randomUUID } from "node:crypto";
import { Client, type IMessage, type StompHeaders } from "@stomp/stompjs";
import WebSocket from "ws";
import { authority, bodyOf, definedAsText, fromTextFields, serve, textFields } from "./line-protocol.js";
import type { Message, Subscription } from "./line-protocol.js";

function fromStomp({ headers, binaryBody }: IMessage): Message {
  return {
    ...fromTextFields(headers),
    body: Buffer.from(binaryBody).toString("base64"),
    contentType: headers["content-type"],
    durable: headers.persistent === "true",
    replyTo: { address: headers["reply-to"] },
    correlation: headers["correlation-id"],
    expires: Number(headers.expires ?? 0),
    redelivered: headers.redelivered === "true",
  };
}

serve<IMessage>(async (login, events) => {
  const client: Client = new Client({
    webSocketFactory: () => new WebSocket(login.url, client.stompVersions.protocolVersions(), authority(login)),
    connectHeaders: definedAsText({ "client-id": login.clientId, login: login.user, passcode: login.password }),
    reconnectDelay: 0,
    onStompError: (frame) => events.fail(`ERROR: ${frame.headers.message}`),
    onWebSocketError: (event: { message: string }) => events.fail(event.message),
    onWebSocketClose: () => events.fail("disconnected"),
  });
  await new Promise((resolve) => {
    client.onConnect = resolve;
    client.activate();
  });

  function confirmed(write: (headers: StompHeaders) => void): Promise<unknown> {
    return new Promise((resolve) => {
      const receipt = randomUUID();
      client.watchForReceipt(receipt, resolve);
      write({ receipt });
    });
  }

  function subscribe({ destination, selector, durableName }: Subscription): Promise<unknown> {
    const headers = definedAsText({
      selector,
      "durable-subscription-name": durableName,
      ack: login.manual ? "client-individual" : "auto",
    });
    return confirmed((receipt) =>
      client.subscribe(destination.address, (frame) => events.deliver(frame, fromStomp(frame)), { ...headers, ...receipt }),
    );
  }

  function publish(destination: string, message: Message): Promise<unknown> {
    const headers = definedAsText({
      ...textFields(message),
      "content-type": message.contentType,
      persistent: message.durable,
      "reply-to": message.replyTo?.address,
      "correlation-id": message.correlation,
      expires: message.expires,
    });
    const body = message.text
      ? { body: bodyOf(message).toString(), skipContentLengthHeader: true }
      : { binaryBody: bodyOf(message) };
    return confirmed((receipt) => client.publish({ destination, headers: { ...headers, ...receipt }, ...body }));
  }

  return {
    subscribe,
    async temporary() {
      const destination = { address: `/temp-queue/${randomUUID()}` };
      await subscribe({ destination });
      return destination;
    },
    send: (to, messages) => Promise.all(messages.map((message) => publish(to.address, message))),
    answer({ headers }, reply) {
      if (!headers["reply-to"]) {
        throw new Error("the request has no reply-to");
      }
      return publish(headers["reply-to"], { ...reply, correlation: headers["correlation-id"] });
    },
    settle: (frame, refuse) => confirmed((receipt) => (refuse ? frame.nack(receipt) : frame.ack(receipt))),
    close: () => client.deactivate(),
  };
});
