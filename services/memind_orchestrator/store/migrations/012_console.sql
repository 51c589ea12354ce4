-- Who is logged in to the console. A key is a hash of a cookie's secret and of the token behind it,
-- so a row gives away neither, and matches nothing once that token is revoked or replaced.
create table memind_orchestrator.console_sessions (
    key        bytea primary key,
    expires_at timestamptz not null
);
