// The answers of the admin API, as far as the console reads them.

export interface Page<Item> { items: Item[]; total?: number; next?: string }
export interface Session { authenticated: boolean; user?: string; password?: boolean; issuer?: string }
export interface Flow { messages: number; added: number; acked: number }

export interface Overview extends Flow {
  name: string; version: string; startedAt: string; queues: number; memoryBytes: number; maxMemoryBytes: number;
  diskFull: boolean; blockedProducers: number; connections: Record<string, number>; drops: Record<string, number>;
}

export interface Queue extends Flow {
  name: string; address: string; routingType: string; filter?: string; durable: boolean; temporary: boolean; paused: boolean;
  ready: number; unacked: number; scheduled: number; paged: number; bytes: number; consumers: number; groups: number;
  oldestReadySeconds: number; oldestUnackedSeconds: number; deadLettered: number;
}

export interface Connection { id: number; protocol: string; remoteAddress: string; user?: string; clientId?: string; connectedAt: string }
export interface Consumer { connection: Connection; selector?: string; browsing: boolean; credit?: number; unacked: number; oldestUnackedSeconds: number }
export interface Group { name: string; owner: Connection; unacked: number }
export interface Cause { code: string; text: string; remedy: string; connections?: Connection[]; queue?: string }
export interface Why { queue: Queue; summary: string; causes: Cause[] }

export interface Message {
  id: string; state: string; attempts: number; arrivedAt: string; properties?: Record<string, unknown>;
  bodyBytes: number; body?: string; bodyEncoding: string; truncated?: boolean;
}

export interface Work {
  total: number; scanned: number; matched: number; skipped: number; destinations?: Record<string, number>;
  done?: boolean; error?: { message: string };
}

export interface Link { kind: string; name: string; peer: string; connected: boolean; problem?: string; forwarded: number; backlog: number; lagSeconds: number }
export interface Member { name: string; url?: string; self: boolean; role?: string; state: string }

/** A page of the console. Its refresh is called once a second while it shows. */
export interface View { title: string; element: HTMLElement; refresh: () => Promise<void> }
export type Child = Node | string | false | null | undefined;
export interface Column<Item> { title: string; cell: (item: Item) => Child | Child[]; numeric?: boolean; sort?: string }
