-- Format version 1. Unsigned numbers of 64 bits are stored less 2^63, which keeps their order.

CREATE TABLE format (version integer NOT NULL);
INSERT INTO format VALUES (1);

-- One row, which every transaction that writes checks and updates last.
CREATE TABLE lease (
    epoch        bigint NOT NULL,      -- rises each time that the lease is taken
    holder       text NOT NULL,        -- the id of the member that took it, until it is released
    expires      timestamptz NOT NULL, -- on the database's clock
    paused       boolean NOT NULL,     -- only a primary may take it
    writer       bigint NOT NULL,      -- rises with each connection that may write
    writer_pid   integer,              -- that connection, so that it can be ended
    writer_since timestamptz,
    commits      bigint NOT NULL,      -- the number of the last commit
    last_number  bigint NOT NULL       -- no queue, item or body has a higher number
);
INSERT INTO lease VALUES (0, '', 'epoch', true, 0, NULL, NULL, 0, 0);

-- What the brokers of a pair tell each other, as JSON.
CREATE TABLE members (id text PRIMARY KEY, note text NOT NULL);

-- A dropped queue stays until its entries have been swept away.
CREATE TABLE queues (number bigint PRIMARY KEY, id bigint NOT NULL, dropped boolean NOT NULL);

-- The counts of each priority (0 to 9) and of the scheduled entries (10), so that a start reads no entry.
CREATE TABLE ranks (
    queue         bigint,
    rank          bigint,
    count         bigint NOT NULL,
    data_bytes    bigint NOT NULL,
    body_bytes    bigint NOT NULL,
    next_sequence bigint NOT NULL,
    PRIMARY KEY (queue, rank)
) WITH (fillfactor = 50);

-- A message in a queue. Its bytes are the chunks of its item, if it has one, and then its tail.
CREATE TABLE entries (
    queue      bigint,
    rank       bigint,
    sequence   bigint,
    attempts   bigint NOT NULL,
    data_bytes bigint NOT NULL,
    item       bigint NOT NULL, -- 0 for none; negative if it is in shares
    body       bigint NOT NULL, -- 0 for none
    tail       bytea NOT NULL,
    PRIMARY KEY (queue, rank, sequence)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);

-- 8,000 bytes of an item or a body, or what is left of it. A chunk fills one page, so
-- nothing is compressed or cut up again by TOAST.
CREATE TABLE chunks (item bigint, position bigint, data bytea NOT NULL, PRIMARY KEY (item, position))
    WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);

-- How many entries refer to an item that was written once for several queues.
CREATE TABLE shares (item bigint PRIMARY KEY, entries bigint NOT NULL);

-- A large body, from its first chunk on. At a start, one without entries is an orphan.
CREATE TABLE bodies (number bigint PRIMARY KEY, bytes bigint NOT NULL, entries bigint NOT NULL);

-- A key can be longer than an index allows, so records go by its SHA-256.
CREATE TABLE records (space bigint, digest bytea, key bytea NOT NULL, value bytea NOT NULL, PRIMARY KEY (space, digest));

ALTER TABLE entries ALTER tail SET STORAGE PLAIN, ALTER tail SET STATISTICS 0;
ALTER TABLE chunks ALTER data SET STORAGE PLAIN, ALTER data SET STATISTICS 0;
ALTER TABLE records ALTER value SET STORAGE EXTERNAL, ALTER value SET STATISTICS 0;
