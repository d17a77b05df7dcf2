-- JSON: the key file that was made for the fleet, or the user's choice to have none.
-- Null if the user names the key file, or if an earlier release left the keys in the clear.
ALTER TABLE fleet ADD key_source TEXT;
