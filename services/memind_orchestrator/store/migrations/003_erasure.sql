-- Erasure is the one change that the log allows. A blank row keeps its bodies' digests, so the chain
-- still verifies, and names the tombstone that accounts for it.
alter table memind_orchestrator.events
    alter body drop not null,
    add erased_by      bigint,
    add body_digest    bytea,
    add private_digest bytea;

create function memind_orchestrator.allow_only_erasure() returns trigger language plpgsql as $$
begin
    if old.erased_by is null and new.body is null and new.private is null
        and (new.position, new.time, new.sequence, new.version, new.stream, new.type, new.actor, new.hash)
          = (old.position, old.time, old.sequence, old.version, old.stream, old.type, old.actor, old.hash)
        and new.body_digest = sha256(old.body)
        and new.private_digest is not distinct from sha256(old.private)
        and old.type <> 'stream_erased'
        and exists (
            select from memind_orchestrator.events as tombstone
            where tombstone.position = new.erased_by and tombstone.position > old.position
              and tombstone.stream = old.stream and tombstone.type = 'stream_erased'
        )
    then
        return new;
    end if;
    raise exception 'the event log is append-only: a row can only be blanked, under its tombstone'
        using errcode = 'insufficient_privilege';
end
$$;

create or replace trigger append_only before delete or truncate on memind_orchestrator.events
    for each statement execute function memind_orchestrator.refuse_change();

create trigger only_erasure before update on memind_orchestrator.events
    for each row execute function memind_orchestrator.allow_only_erasure();

-- Appending a tombstone is what erases, so there is never one without the other.
create function memind_orchestrator.erase_stream() returns trigger language plpgsql as $$
begin
    update memind_orchestrator.events
    set body = null, private = null, erased_by = new.position,
        body_digest = sha256(body), private_digest = sha256(private)
    where stream = new.stream and sequence < new.sequence;

    delete from memind_orchestrator.artifacts where stream = new.stream;
    return null;
end
$$;

create trigger erase_stream after insert on memind_orchestrator.events
    for each row when (new.type = 'stream_erased') execute function memind_orchestrator.erase_stream();

-- Blobs that a job's events name by digest. They go when its stream is erased.
create table memind_orchestrator.artifacts (
    stream  text collate "C" not null,
    sha256  bytea not null,
    content bytea not null,
    primary key (stream, sha256)
);
