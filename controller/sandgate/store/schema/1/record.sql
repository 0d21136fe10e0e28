-- `line` is the entry exactly as published. The other columns exist to be searched.
CREATE TABLE ledger (
    seq INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    event TEXT NOT NULL,
    project TEXT,
    candidate_id TEXT,
    active TEXT,
    line TEXT NOT NULL
) STRICT;
