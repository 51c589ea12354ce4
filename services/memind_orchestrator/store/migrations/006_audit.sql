-- Portal's events each have a stream of their own, so only their bodies say which run they are about.
-- This cuts the id out as the JSON string that it is: parsing would slow every insert.
create function memind_orchestrator.reported_run(body bytea) returns bytea
language sql immutable parallel safe
return substring(
    body from position('"runId":' in body) + 8
    for greatest(position(',"data":' in body) - position('"runId":' in body) - 8, 0)
);

create index portal_events_by_run on memind_orchestrator.events (memind_orchestrator.reported_run(body))
    where type = 'portal_event_recorded' and position('"runId":' in body) > 0;
