-- Each device's latest reset, heal, erase or update.
CREATE TABLE jobs (
    device  BIGINT PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
    pending BIGINT NOT NULL,
    job     TEXT NOT NULL -- JSON
);
CREATE INDEX pending_jobs ON jobs (pending);

-- Each group's latest staged roll-out.
CREATE TABLE rollouts (
    group_name TEXT PRIMARY KEY,
    rollout    TEXT NOT NULL -- JSON
);

-- The signed releases that devices can be sent: release.sig and release.itb.
CREATE TABLE packages (
    release TEXT PRIMARY KEY REFERENCES releases,
    signed  BYTEA NOT NULL,
    image   BYTEA NOT NULL
);
