# Prometheus alerting rules. They expect the api's /metrics in a scrape job named `memind`.
# Every api process reports the whole deployment, so the rules take the worst of them.
groups:
  - name: memind-orchestrator
    rules:
      - alert: MemindApiDown
        expr: absent(up{job="memind"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No api process answers. Run `memind-orchestrator doctor`.

      - alert: MemindPartDown
        expr: min by (probe) (memind_probe_up{probe!~"ingest|publisher:.+"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.probe }} is down or far behind. Run `memind-orchestrator doctor`."

      - alert: MemindStreamDown
        expr: min by (probe) (memind_probe_up{probe=~"ingest|publisher:.+"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.probe }} is not flowing, so Portals and the orchestrator may not hear each other. Check JetStream's disk, and run `memind-orchestrator doctor`."

      - alert: MemindRunsInDoubt
        expr: max(memind_restore_unfinished) == 1 or max(memind_runs_in_doubt) > 0
        labels: {severity: critical}
        annotations:
          summary: The log has gone back, and tasks wait for an operator's decision. Run `memind-orchestrator doubts`.

      - alert: MemindProjectorLagging
        expr: max by (projector) (memind_projector_lag_seconds) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.projector }} read model is behind, so reads wait or fail."

      - alert: MemindOverloaded
        expr: sum(rate(memind_refusals_total{code="overloaded"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The engine is refusing commands as overloaded. Slow the callers, or split tenants across deployments.

      - alert: MemindCommandsFailing
        expr: max(memind_refusals_total{code="internal_error"}) > (max(memind_refusals_total{code="internal_error"} offset 10m) or vector(0))
        labels: {severity: warning}
        annotations:
          summary: A command failed with an internal error. Look for `command_failed` in the engine's log.

      - alert: MemindSlowCommands
        expr: histogram_quantile(0.99, max by (le) (rate(memind_command_seconds_bucket{command="run.start"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Runs are slow to commit. Check PostgreSQL's disk and replication.

      - alert: MemindJobsUnclaimed
        expr: min(memind_jobs_claimable) > 0 and max(memind_workers{healthy="true"}) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Jobs are waiting and no worker is healthy. They go back to Native at their queue deadline.

      - alert: MemindLeasesExpiring
        expr: max(increase(memind_leases_expired_total[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: Workers are dying or losing their connection to the broker during jobs.

      - alert: MemindWorkspaceHeld
        expr: max(memind_workspaces_held) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An agent was not confirmed stopped. Check it, then run `memind-orchestrator workers release`.

      - alert: MemindCanaryWorse
        expr: max by (executor) (memind_canary_verdict{verdict="worse"}) unless max by (executor) (memind_guard_tripped) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.executor }} fails more often than Native, and is still handed work. Run `memind-orchestrator canary`."

      - alert: MemindGuardTripped
        expr: max by (executor) (memind_guard_tripped) == 1
        labels: {severity: warning}
        annotations:
          summary: "The guard has closed handoff to {{ $labels.executor }}. Run `memind-orchestrator canary`."

      - alert: MemindGuardBehind
        expr: max(memind_guard_behind) == 1
        labels: {severity: warning}
        annotations:
          summary: The guard has closed all handoff, because the shadow read model is behind. Run `memind-orchestrator doctor`.

      - alert: MemindWebhookFailing
        expr: max by (webhook) (memind_webhook_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A receiver does not accept its messages. `memind-orchestrator webhooks list` shows why.
