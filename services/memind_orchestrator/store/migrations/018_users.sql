-- Finds a user's runs without a read model. The id is cut out of a run's first private body as the JSON string that
-- it is, and only its hash is indexed. Erasing the run removes the entry, and an observe-only run has none.
create function memind_orchestrator.requester_hash(private bytea) returns bytea
language sql immutable parallel safe
return sha256(substring(
    private from position('"userId":' in private) + 9
    for greatest(position(',"fingerprint":' in private) - position('"userId":' in private) - 9, 0)
));

-- `analyze` copies sample values into pg_statistic, where no erasure reaches them. Setting a column's type, even
-- to the one that it has, drops the samples that are already there, and rewrites nothing.
alter table memind_orchestrator.events alter private type bytea, alter private set statistics 0;
alter table memind_orchestrator.artifacts alter content type bytea, alter content set statistics 0;
alter table memind_orchestrator.job_output alter content type bytea, alter content set statistics 0;

create index runs_by_requester on memind_orchestrator.events (memind_orchestrator.requester_hash(private))
    where private is not null and type = 'workflow_run_validated';

alter index memind_orchestrator.runs_by_requester alter 1 set statistics 0;

-- An allowlist names many users, so erasing one of them replaces the private body that holds it. The new body is
-- that of the latest event in the stream `replacement/<position>`. The old row keeps the digest that its hash covers.
create function memind_orchestrator.replacement_of(original bigint) returns bytea language plpgsql stable as $$
begin
    return (
        select private from memind_orchestrator.events
        where stream = 'replacement/' || original order by sequence desc limit 1
    );
end
$$;

-- Whether a later event replaces this row's private body, which may itself be a replacement.
create function memind_orchestrator.is_replaced(row_position bigint, row_stream text, row_sequence integer)
returns boolean language plpgsql as $$
begin
    return exists (
        select from memind_orchestrator.events
        where type = 'private_body_replaced'
          and stream = case when row_stream = 'routing/current' then 'replacement/' || row_position else row_stream end
          and sequence = case when row_stream = 'routing/current' then 1 else row_sequence + 1 end
    );
end
$$;

create or replace function memind_orchestrator.allow_only_erasure() returns trigger language plpgsql as $$
begin
    if old.erased_by is null and new.private is null
        and (new.position, new.time, new.sequence, new.version, new.stream, new.type, new.actor, new.hash)
          = (old.position, old.time, old.sequence, old.version, old.stream, old.type, old.actor, old.hash)
        and new.private_digest is not distinct from sha256(old.private)
    then
        if new.body is null and new.body_digest = sha256(old.body) and old.type <> 'stream_erased' and exists (
            select from memind_orchestrator.events as tombstone
            where tombstone.position = new.erased_by and tombstone.position > old.position
              and tombstone.stream = old.stream and tombstone.type = 'stream_erased'
        ) then
            return new;
        end if;
        if new.body = old.body and new.body_digest is null and new.erased_by is null and old.private is not null
            and memind_orchestrator.is_replaced(old.position, old.stream, old.sequence)
        then
            return new;
        end if;
    end if;
    raise exception 'the event log is append-only: a row can only be blanked, under its tombstone or its replacement'
        using errcode = 'insufficient_privilege';
end
$$;

-- Appending a replacement is what removes the old body, so there is never one without the other.
create function memind_orchestrator.remove_replaced_body() returns trigger language plpgsql as $$
begin
    update memind_orchestrator.events set private = null, private_digest = sha256(private)
    where position = coalesce(
        (select position from memind_orchestrator.events where stream = new.stream and sequence = new.sequence - 1),
        split_part(new.stream, '/', 2)::bigint
    );
    return null;
end
$$;

create trigger remove_replaced_body after insert on memind_orchestrator.events
    for each row when (new.type = 'private_body_replaced')
    execute function memind_orchestrator.remove_replaced_body();
