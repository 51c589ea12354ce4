-- Each engine process, leading or standing by. A row outlives its process until a successor starts.
create table memind_orchestrator.engines (
    name         text collate "C" primary key,
    engine_id    text collate "C" not null,
    started_at   timestamptz not null,
    last_seen_at timestamptz not null,
    has_stopped  boolean not null default false,
    kill_switch  boolean not null,
    digests      bytea not null,
    -- The digests of the engine that had this id before, or null if the id is new.
    predecessor  bytea,
    -- Its settings, until the leader has taken them into account.
    pending      bytea
);

-- What tells the engine that the log has gone back.
create table memind_orchestrator.lineage (
    single     boolean primary key default true check (single),
    -- The transaction that wrote this row, and this table. A logical copy of the database changes both.
    written_by xid not null default pg_current_xact_id()::xid,
    written_to oid not null default 'memind_orchestrator.lineage'::regclass::oid,
    -- The last is the current id. A new one is added each time that the log is found to have gone back.
    ids        text[] not null default array[gen_random_uuid()::text],
    -- How it was found the last time.
    cause      text
);

-- A backup from before this table existed shows in its events: one transaction has loaded several batches.
with surviving as not materialized (
    select xmin as loaded_by, position, time from memind_orchestrator.events where erased_by is null
)
insert into memind_orchestrator.lineage (cause)
values ((
    select 'restored_backup'
    from (select * from surviving order by position limit 1) as oldest,
         (select * from surviving order by position desc limit 1) as newest
    where oldest.loaded_by = newest.loaded_by and oldest.time <> newest.time
));
