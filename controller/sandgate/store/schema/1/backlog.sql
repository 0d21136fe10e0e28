CREATE TABLE backlog (
    seq INTEGER PRIMARY KEY,
    project TEXT NOT NULL,
    target_component_path TEXT NOT NULL,
    component TEXT NOT NULL,  -- the target in one spelling, which cooldowns go by
    suggestion TEXT NOT NULL,
    priority INTEGER NOT NULL,
    is_critical_target INTEGER NOT NULL,
    source TEXT NOT NULL,
    created_at TEXT NOT NULL,
    updated_at TEXT NOT NULL,
    status TEXT NOT NULL,
    bucket TEXT,  -- of the diagnosis that it came from
    work_approved_by TEXT,
    started_at TEXT,
    cycle_id TEXT,
    outcome TEXT,  -- of its last cycle
    candidate_id TEXT,
    note TEXT NOT NULL
) STRICT;
CREATE INDEX backlog_by_project ON backlog (project);
CREATE INDEX backlog_by_status ON backlog (status);
CREATE INDEX backlog_by_project_status ON backlog (project, status);
CREATE INDEX backlog_by_candidate ON backlog (candidate_id) WHERE candidate_id IS NOT NULL;
CREATE INDEX backlog_by_start ON backlog (project, started_at);

-- When each project's standing directive last ran.
CREATE TABLE directives (project TEXT PRIMARY KEY, ran_at TEXT NOT NULL) STRICT;
