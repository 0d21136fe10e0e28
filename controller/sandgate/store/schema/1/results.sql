-- A run is one version before one judge, in one image, under one policy.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    project TEXT NOT NULL,
    version TEXT NOT NULL,  -- the digest of the agent's files and settings
    suite TEXT NOT NULL,  -- benchmark, fresh, shadow, imported or regression:NAME
    benchmark TEXT NOT NULL,
    judge TEXT NOT NULL,
    image TEXT NOT NULL,
    policy TEXT NOT NULL,
    written_at TEXT NOT NULL,
    UNIQUE (project, version, suite, benchmark, judge, image, policy)
) STRICT;

-- The large columns come last, so that reading scores leaves their pages alone.
CREATE TABLE results (
    run INTEGER NOT NULL REFERENCES runs,
    key TEXT NOT NULL,
    instance BLOB NOT NULL,  -- the digest of key, task, split and data
    task TEXT NOT NULL,
    split TEXT NOT NULL,
    outcome TEXT NOT NULL,  -- JSON
    data TEXT,  -- JSON, for an instance that no project file holds
    stdout BLOB NOT NULL,
    stderr BLOB NOT NULL,
    trace BLOB NOT NULL,
    UNIQUE (run, key, instance)
) STRICT;

-- What has been tried against each parent. Rows are never removed: they are the error budget spent.
CREATE TABLE tries (
    project TEXT NOT NULL,
    parent TEXT NOT NULL,
    kind TEXT NOT NULL,  -- validation or confirmation
    version TEXT NOT NULL,
    number INTEGER NOT NULL,
    secret BLOB NOT NULL,
    PRIMARY KEY (project, parent, kind, version)
) STRICT;
CREATE INDEX tries_by_number ON tries (project, parent, kind, number);

CREATE TABLE imported_traces (
    project TEXT NOT NULL,
    key TEXT NOT NULL,
    task TEXT NOT NULL,
    trace BLOB NOT NULL,
    UNIQUE (project, key)
) STRICT;
