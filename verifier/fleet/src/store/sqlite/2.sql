-- JSON: the memory that the release can run and does not measure, as its reference lists it.
ALTER TABLE releases ADD unmeasured_code TEXT NOT NULL DEFAULT '[]';
