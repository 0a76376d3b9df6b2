// The driver's end of the line protocol that docs/interop.md describes.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

export interface Destination {
  address: string;
  kind?: string;
}

export interface Message {
  /** In base64. */
  body?: string;
  text?: boolean;
  contentType?: string;
  durable?: boolean;
  priority?: number;
  replyTo?: Partial<Destination>;
  correlation?: string;
  group?: string;
  groupSequence?: number;
  id?: string;
  subject?: string;
  created?: number;
  deliverAt?: number;
  expires?: number;
  properties?: Record<string, string | number | boolean>;
  redelivered?: boolean;
}

export interface Login {
  url: string;
  clientId: string;
  authorityFile?: string;
  user?: string;
  password?: string;
  keepSession?: boolean;
  manual?: boolean;
}

export interface Subscription {
  destination: Destination;
  selector?: string;
  durableName?: string;
}

interface Request extends Login, Subscription {
  id: number;
  operation: "ping" | "connect" | "subscribe" | "temporary" | "send" | "answer" | "settle" | "close";
  connection: number;
  messages: [Message, ...Message[]];
  token: number;
  refuse?: boolean;
}

/** One connection of a library whose received messages have the type Native. */
export interface Client<Native> {
  subscribe(subscription: Subscription): Promise<unknown>;
  temporary(): Promise<Destination>;
  send(to: Destination, messages: Message[]): Promise<unknown>;
  answer(request: Native, reply: Message): Promise<unknown>;
  settle(received: Native, refuse: boolean): Promise<unknown> | void;
  close(): Promise<unknown>;
}

function write(line: object): void {
  process.stdout.write(JSON.stringify(line) + "\n");
}

/** Reports what one connection receives, and keeps it for later requests. */
export class Events<Native> {
  readonly received: Native[] = [];
  /** Resolves to the reason once the connection has failed, which ends any operation under way. */
  readonly failure: Promise<string>;
  private resolveFailure!: (reason: string) => void;

  constructor(private readonly connection: number) {
    this.failure = new Promise((resolve) => (this.resolveFailure = resolve));
  }

  deliver(native: Native, message: Message): void {
    write({ connection: this.connection, token: this.received.push(native), message });
  }

  fail(error: string): void {
    this.resolveFailure(error);
    write({ connection: this.connection, error });
  }
}

export function serve<Native>(connect: (login: Login, events: Events<Native>) => Promise<Client<Native>>): void {
  const clients = new Map<number, Client<Native>>();
  const eventsOf = new Map<number, Events<Native>>();

  async function perform(request: Request, events: Events<Native>): Promise<object> {
    const client = clients.get(request.connection)!;
    const received = events.received[request.token - 1]!;
    switch (request.operation) {
      case "ping":
        break;
      case "connect":
        clients.set(request.connection, await connect(request, events));
        break;
      case "subscribe":
        await client.subscribe(request);
        break;
      case "temporary":
        return { destination: await client.temporary() };
      case "send":
        await client.send(request.destination, request.messages);
        break;
      case "answer":
        await client.answer(received, request.messages[0]);
        break;
      case "settle":
        await client.settle(received, request.refuse ?? false);
        break;
      case "close":
        clients.delete(request.connection);
        eventsOf.delete(request.connection);
        await client.close();
    }
    return {};
  }

  createInterface({ input: process.stdin })
    .on("close", () => process.exit())
    .on("line", (line) => {
      const request = JSON.parse(line) as Request;
      const events = eventsOf.get(request.connection) ?? new Events<Native>(request.connection);
      eventsOf.set(request.connection, events);
      const failure = events.failure.then((error) => (request.operation === "close" ? {} : { error }));
      Promise.race([perform(request, events), failure]).then(
        (result) => write({ id: request.id, ...result }),
        (error: unknown) => write({ id: request.id, error: String(error) }),
      );
    });
}

export function authority(login: Login): { ca?: Buffer } {
  return login.authorityFile ? { ca: readFileSync(login.authorityFile) } : {};
}

export function bodyOf(message: Message): Buffer {
  return Buffer.from(message.body ?? "", "base64");
}

const binaryPrefix = "ID:AMQP_BINARY:";

export function correlationValue(text: string): string | Buffer {
  return text.startsWith(binaryPrefix) ? Buffer.from(text.slice(binaryPrefix.length), "hex") : text;
}

export function binaryCorrelation(data: Buffer): string {
  return binaryPrefix + data.toString("hex").toUpperCase();
}

/** Returns what STOMP sends as headers and MQTT as user properties. */
export function textFields(message: Message): Record<string, string> {
  return definedAsText({
    ...message.properties,
    priority: message.priority,
    JMSXGroupID: message.group,
    JMSXGroupSeq: message.groupSequence,
    NATIVE_MESSAGE_ID: message.id,
    type: message.subject,
    timestamp: message.created,
    AMQ_SCHEDULED_TIME: message.deliverAt,
  });
}

export function fromTextFields(fields: Record<string, string>): Message {
  return {
    priority: fields.priority === undefined ? undefined : Number(fields.priority),
    group: fields.JMSXGroupID,
    groupSequence: Number(fields.JMSXGroupSeq ?? 0),
    id: fields.NATIVE_MESSAGE_ID,
    subject: fields.type,
    created: Number(fields.timestamp ?? 0),
    deliverAt: Number(fields.AMQ_SCHEDULED_TIME ?? 0),
    properties: fields,
  };
}

export function definedAsText(fields: Record<string, string | number | boolean | undefined>): Record<string, string> {
  return Object.fromEntries(
    Object.entries(fields).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]])),
  );
}
