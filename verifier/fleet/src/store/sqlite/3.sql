-- From this version on every alert is queued, and the column `fleet.alerting` is no longer read.

-- JSON: the memory that the release does not measure.
ALTER TABLE releases ADD not_measured TEXT NOT NULL DEFAULT '[]';

-- The operator whose API token caused the event.
ALTER TABLE events ADD operator TEXT;

-- Assignments that were taken back. The release may have been removed since.
CREATE TABLE withdrawals (
    release    TEXT NOT NULL,
    device     INTEGER REFERENCES devices ON DELETE CASCADE,
    group_name TEXT REFERENCES groups,
    UNIQUE (device, release),
    UNIQUE (group_name, release),
    CHECK ((device IS NULL) <> (group_name IS NULL))
) STRICT;

-- Every version of a device's per-device bytes. The release may have been removed since.
CREATE TABLE given_bytes (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    device  INTEGER NOT NULL REFERENCES devices ON DELETE CASCADE,
    release TEXT NOT NULL,
    part    TEXT NOT NULL,
    bytes   BLOB NOT NULL
) STRICT;
INSERT INTO given_bytes (device, release, part, bytes)
    SELECT device, release, part, bytes FROM own_bytes ORDER BY rowid;
DROP TABLE own_bytes;
CREATE INDEX given_bytes_by_device ON given_bytes (device);

-- A finding may be in a release that the fleet does not have, as after a restore.
ALTER TABLE findings RENAME TO old_findings;
CREATE TABLE findings (
    device   INTEGER NOT NULL REFERENCES devices,
    cause    TEXT NOT NULL,
    release  TEXT NOT NULL,
    since    INTEGER NOT NULL,
    pages    TEXT NOT NULL, -- JSON
    rough    INTEGER NOT NULL,
    rough_in TEXT,          -- a boot id
    PRIMARY KEY (device, cause, release)
) STRICT;
INSERT INTO findings SELECT *, NULL FROM old_findings;
DROP TABLE old_findings;

-- An alert is kept after it has been delivered.
CREATE TABLE alerts (
    number    INTEGER PRIMARY KEY AUTOINCREMENT,
    id        TEXT NOT NULL,
    time      INTEGER NOT NULL,
    device    INTEGER NOT NULL, -- it may have been removed since
    device_id TEXT NOT NULL,
    kind      TEXT NOT NULL,
    verdict   TEXT NOT NULL,
    state     TEXT NOT NULL,
    body      TEXT NOT NULL
) STRICT;
INSERT INTO alerts
    SELECT number, id, 1000 * unixepoch(body ->> '$.timestamp'), device, body ->> '$.device.id',
        CASE body ->> '$.device.cause'
            WHEN 'changed_memory' THEN 'finding'
            WHEN 'restored_write' THEN 'finding'
            WHEN 'no_answer' THEN 'outage'
            WHEN 'revoked' THEN 'revoked'
            WHEN 'matches' THEN iif(body ->> '$.previous_verdict' = 'unreachable', 'recovery', 'trusted')
            ELSE 'verdict'
        END,
        body ->> '$.device.verdict', 'waiting', body
    FROM outbox;
DROP TABLE outbox;
CREATE INDEX alerts_by_device ON alerts (device, state);
CREATE INDEX alerts_by_state ON alerts (state, kind);
CREATE INDEX alerts_by_time ON alerts (time);
