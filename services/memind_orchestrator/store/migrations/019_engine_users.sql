-- A digest of each user in the engine's ALLOWED_USERS, so that an edit of that setting can be told from the entries
-- that it already had. They are kept here, and not in the log, so that they go once the setting has dropped a user.
alter table memind_orchestrator.engines
    add user_digests             text[] not null default '{}',
    -- Those of the engine that had this id before, until the leader has taken this one's settings into account.
    add predecessor_user_digests text[];
