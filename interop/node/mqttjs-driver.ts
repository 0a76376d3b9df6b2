// The driver for MQTT.js, speaking MQTT 5 over WebSocket.

import { isUtf8 } from "node:buffer";
import mqtt, { type IClientPublishOptions, type IPublishPacket } from "mqtt";
import { authority, binaryCorrelation, bodyOf, correlationValue, fromTextFields, serve, textFields } from "./line-protocol.js";
import type { Message } from "./line-protocol.js";

interface Received {
  packet: IPublishPacket;
  acknowledge: () => void;
}

function toMqtt(message: Message, correlationData?: Buffer): IClientPublishOptions {
  const userProperties = textFields(message);
  return {
    qos: message.durable ? 1 : 0,
    properties: {
      ...(message.text && { payloadFormatIndicator: true }),
      ...(message.contentType && { contentType: message.contentType }),
      ...(message.replyTo && { responseTopic: message.replyTo.address }),
      ...(message.correlation && { correlationData: Buffer.from(correlationValue(message.correlation)) }),
      ...(correlationData && { correlationData }),
      ...(message.expires && { messageExpiryInterval: Math.floor((message.expires - Date.now()) / 1000) }),
      ...(Object.keys(userProperties).length > 0 && { userProperties }),
    },
  };
}

function fromMqtt({ payload, qos, properties = {} }: IPublishPacket): Message {
  const correlation = properties.correlationData;
  return {
    ...fromTextFields({ ...properties.userProperties } as Record<string, string>),
    body: Buffer.from(payload).toString("base64"),
    text: properties.payloadFormatIndicator ?? false,
    contentType: properties.contentType,
    durable: qos > 0,
    replyTo: { address: properties.responseTopic },
    correlation: correlation && (isUtf8(correlation) ? correlation.toString() : binaryCorrelation(correlation)),
    expires: properties.messageExpiryInterval && Date.now() + properties.messageExpiryInterval * 1000,
  };
}

serve<Received>(async (login, events) => {
  const client = mqtt.connect(login.url, {
    protocolVersion: 5,
    clientId: login.clientId,
    username: login.user,
    password: login.password,
    clean: !login.keepSession,
    properties: login.keepSession ? { sessionExpiryInterval: 3600 } : {},
    reconnectPeriod: 0,
    ...authority(login),
  });
  client.on("error", (error) => events.fail(error.message));
  client.on("close", () => events.fail("disconnected"));
  // The library sends the PUBACK, and reads on, when this handler calls back.
  let unacknowledged = 0;
  let stoppedReading = (): void => {};
  client.handleMessage = (packet, done) => {
    unacknowledged++;
    const acknowledge = (): void => {
      unacknowledged--;
      done();
    };
    events.deliver({ packet, acknowledge }, fromMqtt(packet));
    if (!login.manual) {
      acknowledge();
    } else {
      stoppedReading();
    }
  };
  await new Promise((resolve) => client.once("connect", resolve));

  return {
    // A message may come before the SUBACK, which then stays unread until that message is settled.
    subscribe: ({ destination }) =>
      new Promise<void>((resolve, reject) => {
        stoppedReading = resolve;
        client.subscribeAsync(destination.address, { qos: 1 }).then(() => resolve(), reject);
      }),
    temporary: () => Promise.reject(new Error("MQTT has no temporary queues")),
    send: (to, messages) => Promise.all(messages.map((each) => client.publishAsync(to.address, bodyOf(each), toMqtt(each)))),
    answer({ packet: { properties } }, reply) {
      if (!properties?.responseTopic) {
        throw new Error("the request has no response topic");
      }
      return client.publishAsync(properties.responseTopic, bodyOf(reply), toMqtt(reply, properties.correlationData));
    },
    settle: (received) => received.acknowledge(),
    // A client that has stopped reading would never see an orderly close finish.
    close: () => client.endAsync(unacknowledged > 0),
  };
});
