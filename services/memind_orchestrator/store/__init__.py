"""PostgreSQL: connections, migrations, and the queries on the event log and its supporting tables."""
