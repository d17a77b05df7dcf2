-- Times are milliseconds since 1970. Columns marked JSON hold types of `model`, as JSON.

CREATE TABLE fleet (
    revision    INTEGER NOT NULL, -- rises with every change by a command
    run         INTEGER,          -- names the latest watcher
    alerting    INTEGER NOT NULL, -- whether that one had a webhook
    signing_key BLOB NOT NULL     -- for tokens, in PKCS #8
) STRICT;

CREATE TABLE releases (
    id      TEXT PRIMARY KEY,
    name    TEXT NOT NULL UNIQUE COLLATE NOCASE,
    bytes   INTEGER NOT NULL,
    added   INTEGER NOT NULL,
    retired INTEGER
) STRICT;

CREATE TABLE reference_files (
    release TEXT PRIMARY KEY REFERENCES releases,
    regions TEXT NOT NULL, -- JSON: the file's index
    file    BLOB NOT NULL
) STRICT;

CREATE TABLE groups (name TEXT PRIMARY KEY COLLATE NOCASE) STRICT;

CREATE TABLE devices (
    number     INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE COLLATE NOCASE,
    group_name TEXT NOT NULL REFERENCES groups,
    platform   TEXT NOT NULL,
    address    TEXT,
    generation INTEGER NOT NULL,
    key        BLOB UNIQUE,                -- null once revoked
    edited     INTEGER NOT NULL DEFAULT 0, -- rises when its own bytes change
    rechecks   INTEGER NOT NULL DEFAULT 0, -- how many were asked for
    seen       TEXT,                       -- JSON
    looks      TEXT,                       -- JSON
    logged     TEXT,                       -- the causes behind the last verdict in its history
    announced  TEXT                        -- the cause in its last alert
) STRICT;

-- Each device's last attempt. The rows are kept small, because every attestation writes one.
CREATE TABLE pulses (
    device     INTEGER PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
    run        INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL, -- by the host's uptime
    attested   INTEGER NOT NULL,
    trusted    INTEGER,
    full_pass  INTEGER,
    misses     INTEGER NOT NULL,
    rechecks   INTEGER NOT NULL
) STRICT;

-- The SHA-256 of each key that was revoked or replaced. None is accepted again.
CREATE TABLE spent_keys (digest BLOB PRIMARY KEY) STRICT;

CREATE TABLE own_bytes (
    device  INTEGER NOT NULL REFERENCES devices ON DELETE CASCADE,
    release TEXT NOT NULL REFERENCES releases,
    part    TEXT NOT NULL,
    bytes   BLOB NOT NULL,
    UNIQUE (device, release, part)
) STRICT;

CREATE TABLE assignments (
    number     INTEGER PRIMARY KEY AUTOINCREMENT,
    release    TEXT NOT NULL REFERENCES releases,
    device     INTEGER REFERENCES devices ON DELETE CASCADE,
    group_name TEXT REFERENCES groups,
    UNIQUE (device, release),
    UNIQUE (group_name, release),
    CHECK ((device IS NULL) <> (group_name IS NULL))
) STRICT;

CREATE TABLE findings (
    device  INTEGER NOT NULL REFERENCES devices,
    cause   TEXT NOT NULL,
    release TEXT NOT NULL REFERENCES releases,
    since   INTEGER NOT NULL,
    pages   TEXT NOT NULL, -- JSON
    rough   INTEGER NOT NULL,
    PRIMARY KEY (device, cause, release)
) STRICT;

CREATE TABLE events (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    device  INTEGER NOT NULL REFERENCES devices ON DELETE CASCADE,
    time    INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    verdict TEXT,
    text    TEXT NOT NULL,
    pages   TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX events_by_device ON events (device, number);
CREATE INDEX events_by_time ON events (time);

CREATE TABLE outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    device INTEGER NOT NULL, -- it may have been removed since
    id     TEXT NOT NULL,
    body   TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_by_device ON outbox (device, number);
