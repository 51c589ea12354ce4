-- Most events are of runs and jobs. The projectors that have no use for those read through this index.
create index events_of_rare_kinds on memind_orchestrator.events (position)
where stream not like 'run/%' and stream not like 'job/%';
