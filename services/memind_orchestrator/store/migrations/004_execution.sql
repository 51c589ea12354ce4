-- The streams that an engine loads when it takes over, so that start-up does not grow with history.
create table memind_orchestrator.open_streams (
    stream text collate "C" primary key
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);

insert into memind_orchestrator.open_streams
select distinct stream from memind_orchestrator.events where stream = 'routing/current';

-- For the per-minute limit, which a restart must not reset.
create index events_admitted on memind_orchestrator.events (time) where type = 'workflow_run_admitted';

-- For purge and retention: what has ended, and is not erased yet.
create index events_erasable on memind_orchestrator.events (type, time)
where erased_by is null
  and type in ('workflow_run_finalized', 'portal_event_recorded', 'portal_event_refused', 'handoff_concluded');

-- Liveness is not history: each worker's latest heartbeat, overwritten in place.
create table memind_orchestrator.workers (
    worker_id    text collate "C" primary key,
    last_seen_at timestamptz not null,
    heartbeat    bytea not null
) with (fillfactor = 50);
