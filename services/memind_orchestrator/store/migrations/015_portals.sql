-- Liveness is not history: each Portal process's latest wiring report that was left out of the log.
create table memind_orchestrator.portal_processes (
    key             text collate "C" primary key,
    saved_at        timestamptz not null,
    portal_id       text collate "C" not null,
    heard_at        timestamptz not null,
    shadow_wiring   boolean not null,
    validation_gate boolean not null,
    handoff         boolean not null,
    first_omitted   bigint,
    last_omitted    bigint
);
create index on memind_orchestrator.portal_processes (saved_at);
