-- The state of webhook deliveries. It records what receivers have accepted, so it is not a read model:
-- the log cannot give it again, and no rebuild touches it.

-- Messages have been queued for the events up to this position.
create table memind_orchestrator.webhook_checkpoint (
    single   boolean primary key default true check (single),
    position bigint not null
) with (fillfactor = 50);

insert into memind_orchestrator.webhook_checkpoint (position) values (0);

-- The messages that no receiver has accepted yet. A row only refers to an event, so erasure needs nothing here.
create table memind_orchestrator.webhook_messages (
    endpoint   integer not null,
    position   bigint not null,
    is_of_run  boolean not null,
    failures   integer not null default 0,
    due_at     timestamptz not null default '-infinity',
    last_error text,
    primary key (endpoint, position)
);

create index webhook_messages_in_order
    on memind_orchestrator.webhook_messages (endpoint, failures, is_of_run, position);

create table memind_orchestrator.webhook_totals (
    endpoint          integer primary key,
    delivered         bigint not null,
    last_delivered_at timestamptz not null
) with (fillfactor = 50);
