-- Identifies the key that encrypts the stored keys. Null if those are in the clear.
ALTER TABLE fleet ADD key_check BLOB;
-- Whether free pages or the log may still have keys as they were before they were encrypted.
ALTER TABLE fleet ADD has_residue INTEGER NOT NULL DEFAULT 0;
-- JSON: who the latest watcher is.
ALTER TABLE fleet ADD watcher TEXT;
-- Rises with every transaction that writes.
ALTER TABLE fleet ADD commits INTEGER NOT NULL DEFAULT 1;

-- The SHA-256 of the device's key.
ALTER TABLE devices ADD key_digest BLOB;
-- The value of `fleet.commits` when the row last changed.
ALTER TABLE devices ADD changed INTEGER NOT NULL DEFAULT 0;
-- The run of the watcher at which the device checked in, if another watcher had the device.
ALTER TABLE devices ADD claimed_by INTEGER;
CREATE UNIQUE INDEX devices_by_key ON devices (key_digest);
CREATE INDEX devices_by_id ON devices (lower(id));
CREATE INDEX devices_by_change ON devices (changed);

-- When the attempt began, by the same clock as `expires_ms`.
ALTER TABLE pulses ADD began_ms INTEGER NOT NULL DEFAULT 0;
