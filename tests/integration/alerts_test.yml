rule_files: [../../ops/alerts.yml]
tests:
  - name: a healthy deployment raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="memind"}', values: 1x30}
      - {series: 'memind_probe_up{probe="engine"}', values: 1x30}
      - {series: 'memind_projector_lag_seconds{projector="runs"}', values: 0.1x30}
      - {series: memind_jobs_claimable, values: 5x30}
      - {series: 'memind_workers{healthy="true"}', values: 1x30}
      - {series: memind_leases_expired_total, values: 7x30}
      - {series: 'memind_refusals_total{code="internal_error"}', values: 1x30}
      - {series: memind_workspaces_held, values: 0x30}
      - {series: memind_restore_unfinished, values: 0x30}
      - {series: memind_runs_in_doubt, values: 0x30}
      - {series: 'memind_webhook_failing{webhook="pager"}', values: 0x30}
      - {series: 'memind_canary_verdict{executor="aider",verdict="inconclusive"}', values: 1x30}
      - {series: 'memind_guard_tripped{executor="aider"}', values: 0x30}
      - {series: memind_guard_behind, values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: a broken one raises every alert
    interval: 1m
    input_series:
      - {series: 'up{job="memind"}', values: 0x30}
      - {series: 'memind_probe_up{probe="engine"}', values: 0x30}
      - {series: 'memind_probe_up{probe="publisher:routing"}', values: 0x30}
      - {series: 'memind_projector_lag_seconds{projector="runs"}', values: 60x30}
      - {series: 'memind_refusals_total{code="overloaded"}', values: 0+9x30}
      - {series: 'memind_refusals_total{code="internal_error"}', values: _x25 1x5}
      - {series: 'memind_command_seconds_bucket{command="run.start",le="0.25"}', values: 0x30}
      - {series: 'memind_command_seconds_bucket{command="run.start",le="1"}', values: 0+9x30}
      - {series: 'memind_command_seconds_bucket{command="run.start",le="+Inf"}', values: 0+9x30}
      - {series: memind_jobs_claimable, values: 5x30}
      - {series: 'memind_workers{healthy="true"}', values: 0x30}
      - {series: memind_leases_expired_total, values: 0+1x30}
      - {series: memind_workspaces_held, values: 1x30}
      - {series: memind_restore_unfinished, values: 0x30}
      - {series: memind_runs_in_doubt, values: 2x30}
      - {series: 'memind_webhook_failing{webhook="pager"}', values: 1x30}
      - {series: 'memind_canary_verdict{executor="aider",verdict="worse"}', values: 1x30}
      - {series: 'memind_guard_tripped{executor="aider"}', values: 1x30}
      - {series: 'memind_canary_verdict{executor="goose",verdict="worse"}', values: 1x30}
      - {series: 'memind_guard_tripped{executor="goose"}', values: 0x30}
      - {series: memind_guard_behind, values: 1x30}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 30m, exp_samples: [{value: 15}]}
      - expr: 'count by (alertname, executor) (ALERTS{alertstate="firing",executor!=""})'
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MemindGuardTripped",executor="aider"}', value: 1}
          - {labels: '{alertname="MemindCanaryWorse",executor="goose"}', value: 1}
