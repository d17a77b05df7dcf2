-- Each device's latest reset, heal, erase or update.
CREATE TABLE jobs (
    device  INTEGER PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
    pending INTEGER NOT NULL,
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
    signed  BLOB NOT NULL,
    image   BLOB NOT NULL
);

-- What each device's vault is to be given after each boot.
CREATE TABLE secrets (
    device  INTEGER NOT NULL REFERENCES devices ON DELETE CASCADE,
    pd      TEXT NOT NULL,
    name    TEXT NOT NULL,
    secret  BLOB NOT NULL, -- encrypted as the keys are
    boot_id TEXT, -- the last boot whose vault was offered it
    refusal TEXT, -- why that vault did not take it
    PRIMARY KEY (device, pd, name)
);
