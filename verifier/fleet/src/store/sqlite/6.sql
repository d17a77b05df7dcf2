-- JSON: the key file that was made for the fleet, or the user's choice to have none.
-- Null if the user names the key file, or if an earlier release left the keys in the clear.
ALTER TABLE fleet ADD key_source TEXT;

-- JSON: what the release's verdicts assume, such as the domains that it trusts with DMA.
ALTER TABLE releases ADD assumptions TEXT NOT NULL DEFAULT '{}';

-- For how long watchers have run on this fleet, and the store's steady clock when that was written.
ALTER TABLE fleet ADD watched_ms INTEGER NOT NULL DEFAULT 0;
ALTER TABLE fleet ADD ticked_ms INTEGER NOT NULL DEFAULT 0;

-- `fleet.watched_ms` when the row was added. Rows age by it, whatever the calendar does.
ALTER TABLE events ADD watched_ms INTEGER NOT NULL DEFAULT 0;
ALTER TABLE alerts ADD watched_ms INTEGER NOT NULL DEFAULT 0;
DROP INDEX events_by_time;
CREATE INDEX events_by_age ON events (watched_ms);
CREATE INDEX alerts_by_age ON alerts (watched_ms);

-- The changes that a restore must not undo. A file outside the database mirrors them.
CREATE TABLE ledger (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id     TEXT NOT NULL UNIQUE,
    entry  TEXT NOT NULL -- JSON
) STRICT;

-- Whether a restore could not tell if the secret was withdrawn. Such a secret is held back.
ALTER TABLE secrets ADD held INTEGER NOT NULL DEFAULT 0;

-- What follows `reference_files.file`, for a reference that is too large for one value.
CREATE TABLE reference_pieces (
    release TEXT NOT NULL REFERENCES reference_files ON DELETE CASCADE,
    number  INTEGER NOT NULL,
    file    BLOB NOT NULL,
    PRIMARY KEY (release, number)
) STRICT;

-- Whether the device has the secret as a member of its group.
ALTER TABLE secrets ADD for_group INTEGER NOT NULL DEFAULT 0;

-- Earlier releases did not record whether a secret is the group's or the device's. Such a secret is
-- delivered only while the device is in this group, and is held back while it is in another.
ALTER TABLE secrets ADD only_in_group TEXT;
UPDATE secrets SET only_in_group = (SELECT group_name FROM devices WHERE number = secrets.device);

-- Whether the secret may go to a vault that cannot sign the key that it is encrypted to. Secrets of
-- earlier releases already go to such vaults, and the devices in the field depend on them.
ALTER TABLE secrets ADD allows_unsigned_key INTEGER NOT NULL DEFAULT 1;

-- The one vault that gets each device's secrets.
CREATE TABLE vaults (
    device      INTEGER PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
    fingerprint TEXT NOT NULL,
    doubt       TEXT, -- why what last answered is not known to be this vault
    proof_limit TEXT -- what its last proof left open
) STRICT;

-- The signed per-device bytes that an update to this release is to send the device.
CREATE TABLE data_packages (
    device  INTEGER NOT NULL REFERENCES devices ON DELETE CASCADE,
    release TEXT NOT NULL REFERENCES releases ON DELETE CASCADE,
    package BLOB NOT NULL,
    PRIMARY KEY (device, release)
) STRICT;

-- Whether the bytes are from such a package, and no update has yet been shown to keep them.
ALTER TABLE given_bytes ADD tentative INTEGER NOT NULL DEFAULT 0;
