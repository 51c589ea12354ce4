-- Run once, on an empty volume. The services own their database, and are no superuser.
\getenv password DATABASE_PASSWORD
create role memind login password :'password';
create database memind owner memind;
revoke all on database memind from public;
