-- How far each read model has folded the log. The read models' own tables are made by their projectors.
create table memind_orchestrator.checkpoints (
    name     text primary key,
    version  integer not null,
    position bigint not null
);

-- Which process runs each projector, and the last update of its that JetStream acknowledged.
create table memind_orchestrator.projectors (
    name               text primary key,
    holder             uuid not null,
    lease_until        timestamptz not null,
    published_position bigint not null default 0,
    stream_id          text not null default '',
    stream_sequence    bigint not null default 0
);
