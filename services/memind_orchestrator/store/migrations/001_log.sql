-- The event log. Bodies are the exact bytes that were hashed, so they are never jsonb.
create table memind_orchestrator.events (
    position bigint primary key,
    time     timestamptz(3) not null,
    sequence integer not null,
    version  smallint not null,
    stream   text collate "C" not null,
    type     text collate "C" not null,
    actor    text collate "C" not null,
    body     bytea not null,
    private  bytea,
    hash     bytea not null,
    unique (stream, sequence)
);

-- What a batch sends for each event. The driver encodes one array of rows much faster than an array a column.
create type memind_orchestrator.new_event as (
    position bigint, stream text, sequence integer, type text, version smallint, actor text,
    body bytea, private bytea, hash bytea
);

-- The end of the log, and which engine may extend it.
create table memind_orchestrator.head (
    single      boolean primary key default true check (single),
    epoch       bigint not null,
    position    bigint not null,
    hash        bytea not null,
    lease_until timestamptz not null
);

insert into memind_orchestrator.head (epoch, position, hash, lease_until)
values (0, 0, decode(repeat('00', 32), 'hex'), '-infinity');

create function memind_orchestrator.refuse_change() returns trigger language plpgsql as $$
begin
    raise exception 'the event log is append-only: % on % is not allowed', tg_op, tg_table_name
        using errcode = 'insufficient_privilege';
end
$$;

create trigger append_only before update or delete or truncate on memind_orchestrator.events
    for each statement execute function memind_orchestrator.refuse_change();

create trigger keep_head before delete or truncate on memind_orchestrator.head
    for each statement execute function memind_orchestrator.refuse_change();
