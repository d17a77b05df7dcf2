ALTER TABLE fleet ADD key_source TEXT;
