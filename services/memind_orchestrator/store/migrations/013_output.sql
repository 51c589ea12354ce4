-- A job's live output, one row for each batch. It is not part of the log, and is deleted after the job has ended.
create table memind_orchestrator.job_output (
    stream     text collate "C" not null,
    attempt    integer not null,
    -- The offset in the attempt's output at which `content` ends.
    end_offset bigint not null,
    -- The size of the attempt's rows up to this one, those already deleted included.
    total_size bigint not null,
    is_last    boolean not null,
    content    bytea not null,
    primary key (stream, attempt, end_offset)
);

create index job_output_size on memind_orchestrator.job_output (stream, attempt, total_size);

create function memind_orchestrator.erase_output() returns trigger language plpgsql as $$
begin
    delete from memind_orchestrator.job_output where stream = new.stream;
    return null;
end
$$;

-- Triggers fire in the order of their names. This one must follow `erase_stream`, whose update of the stream's
-- first event waits for any write of output that is in progress.
create trigger erase_stream_output after insert on memind_orchestrator.events
    for each row when (new.type = 'stream_erased') execute function memind_orchestrator.erase_output();
