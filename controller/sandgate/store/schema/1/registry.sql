-- Every file of every project, version and artifact, once, by its SHA-256.
CREATE TABLE blobs (digest TEXT NOT NULL UNIQUE, data BLOB NOT NULL) STRICT;
-- The blobs that a candidate may name. A project's cases are blobs too, and are not among them.
CREATE TABLE artifacts (digest TEXT PRIMARY KEY, uploader TEXT NOT NULL) STRICT;

CREATE TABLE project_revisions (
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    digest TEXT NOT NULL,
    time TEXT NOT NULL,
    files TEXT NOT NULL,  -- JSON: path to blob
    PRIMARY KEY (name, revision)
) STRICT;
CREATE TABLE projects (
    name TEXT PRIMARY KEY COLLATE NOCASE,  -- it names a folder, and file systems may fold case
    revision INTEGER NOT NULL,
    active_id TEXT NOT NULL,
    created_at TEXT NOT NULL
) STRICT;

-- A version's content is its document in `version_documents`. This is what lineage walks.
CREATE TABLE versions (
    id TEXT PRIMARY KEY,
    project TEXT NOT NULL,
    parent_id TEXT REFERENCES versions,
    kind TEXT NOT NULL,  -- a candidate's kind, or 'base'
    generator TEXT NOT NULL,
    headline TEXT NOT NULL,
    created_at TEXT NOT NULL,
    success REAL,
    parent_success REAL,
    patch TEXT NOT NULL,
    agent_digest TEXT NOT NULL,
    change_digest TEXT NOT NULL  -- its candidate's digest, but for the parent
) STRICT;
CREATE INDEX versions_by_agent ON versions (project, agent_digest);
CREATE INDEX versions_by_change ON versions (project, change_digest);
CREATE TRIGGER versions_no_update BEFORE UPDATE ON versions
    BEGIN SELECT RAISE(ABORT, 'versions are immutable'); END;

CREATE TABLE idempotency_keys (
    submitter TEXT NOT NULL,
    key TEXT NOT NULL,
    request TEXT NOT NULL,  -- its digest
    candidate_ids TEXT NOT NULL,
    PRIMARY KEY (submitter, key)
) STRICT;

CREATE TABLE candidates (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    project TEXT NOT NULL,
    revision INTEGER NOT NULL,
    parent_id TEXT NOT NULL,
    submission INTEGER,  -- shared by those that compete; NULL if refused on arrival
    digest TEXT NOT NULL,
    content TEXT NOT NULL,  -- equal for candidates that would get the same verdict
    kind TEXT NOT NULL,
    generator TEXT NOT NULL,
    headline TEXT NOT NULL,
    submitter TEXT NOT NULL,
    cycle_id TEXT,
    origin_id TEXT,  -- the candidate that this one evaluates again
    created_at TEXT NOT NULL,
    updated_at TEXT NOT NULL,
    state TEXT NOT NULL,
    stage TEXT,
    summary TEXT NOT NULL DEFAULT '',
    generator_summary TEXT NOT NULL DEFAULT '',
    escalations TEXT NOT NULL DEFAULT '[]',
    decided_by TEXT,
    note TEXT NOT NULL DEFAULT ''
) STRICT;
CREATE INDEX candidates_by_project ON candidates (project);
CREATE INDEX candidates_by_state ON candidates (state);
CREATE INDEX candidates_by_project_state ON candidates (project, state);
CREATE INDEX candidates_by_content ON candidates (content);
CREATE INDEX candidates_by_submission ON candidates (submission);
CREATE INDEX candidates_in_progress ON candidates (project, submission)
    WHERE state IN ('queued', 'evaluating');

-- Apart from the rows above, so that lists and changes of state never touch large text.
CREATE TABLE candidate_documents (id TEXT PRIMARY KEY, document TEXT NOT NULL) STRICT;
CREATE TABLE candidate_reports (id TEXT PRIMARY KEY, report TEXT NOT NULL) STRICT;
