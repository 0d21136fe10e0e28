-- In `ledger` and `choices`, `line` is the record exactly as published. The other columns exist
-- to be searched.
CREATE TABLE ledger (
    seq INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    event TEXT NOT NULL,
    project TEXT,
    active TEXT,  -- the version that this entry made active
    line TEXT NOT NULL
) STRICT;
CREATE INDEX ledger_by_event ON ledger (event);
CREATE INDEX ledger_by_project ON ledger (project);
CREATE INDEX ledger_by_project_event ON ledger (project, event);
CREATE INDEX ledger_activations ON ledger (project, time) WHERE active IS NOT NULL;

CREATE TABLE version_documents (
    seq INTEGER PRIMARY KEY REFERENCES ledger,
    project TEXT NOT NULL,
    id TEXT NOT NULL,
    document TEXT NOT NULL,
    UNIQUE (project, id)
) STRICT;

-- One row per combination of the choice log's filters. Any filter picks a few streams, and the
-- newest choices of each are at the end of one index, however long the log is.
CREATE TABLE choice_streams (
    id INTEGER PRIMARY KEY,
    source_agent TEXT NOT NULL,
    choice_type TEXT NOT NULL,
    project TEXT NOT NULL,
    audience TEXT NOT NULL,  -- which generators may read it: '' none, '*' all, or one's name
    UNIQUE (source_agent, choice_type, project, audience)
) STRICT;
CREATE TABLE choices (
    seq INTEGER PRIMARY KEY,
    stream INTEGER NOT NULL REFERENCES choice_streams,
    candidate_id TEXT,
    cycle_id TEXT,
    line TEXT NOT NULL
) STRICT;
CREATE INDEX choices_by_stream ON choices (stream);
CREATE INDEX choices_by_candidate ON choices (candidate_id) WHERE candidate_id IS NOT NULL;
CREATE INDEX choices_by_cycle ON choices (cycle_id) WHERE cycle_id IS NOT NULL;

CREATE TRIGGER ledger_no_update BEFORE UPDATE ON ledger
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER ledger_no_delete BEFORE DELETE ON ledger
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER choices_no_update BEFORE UPDATE ON choices
    BEGIN SELECT RAISE(ABORT, 'the choice log is append-only'); END;
CREATE TRIGGER choices_no_delete BEFORE DELETE ON choices
    BEGIN SELECT RAISE(ABORT, 'the choice log is append-only'); END;

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at TEXT NOT NULL,
    expires_at TEXT,
    revoked_at TEXT
) STRICT;

CREATE TABLE notify_targets (
    name TEXT PRIMARY KEY,
    settings TEXT NOT NULL,
    last_delivered_at TEXT,
    last_error TEXT,
    given_up INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    target TEXT NOT NULL REFERENCES notify_targets ON DELETE CASCADE,
    message TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL
) STRICT;
CREATE INDEX outbox_by_target ON outbox (target);
