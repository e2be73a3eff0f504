# promtool test rules alerts-test.yml
#
# Each case compares everything that fires, so it also shows what stays quiet.
rule_files: [alerts.yml]

tests:
  - name: a healthy mount, with a rollout and a manifest that has a typo
    interval: 1m
    input_series:
      - {series: 'up{job="chartfs"}', values: 1x30 0x3 1x90}
      - {series: chartfs_start_time_seconds, values: 100x30 _x3 2000x90}
      - {series: chartfs_volume_up, values: 1x30 0x3 1x90}
      - {series: chartfs_hits_total, values: 0+100x125}
      - {series: chartfs_fallbacks_total, values: 0+1x125}
      - {series: 'chartfs_errors_total{cause="not_found"}', values: 0+1x125}
      - {series: 'chartfs_errors_total{cause="io"}', values: 0x20 1x105}
      - {series: chartfs_stale_serves_total, values: 0+1x20 20x105}
      - {series: chartfs_worker_restarts_total, values: 0x20 1x105}
      - {series: chartfs_standin_hits_total, values: 0+100x125}
      - {series: chartfs_standin_fallbacks_total, values: 0+1x125}
      - {series: chartfs_cache_bytes, values: 105x125}
      - {series: chartfs_cache_quota_bytes, values: 100x125}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 2h
        exp_samples: []

  - name: an origin that stalls for hours pages nobody
    interval: 1m
    input_series:
      - {series: chartfs_parked_requests, values: 8x120}
      - {series: chartfs_fetch_duration_seconds_count, values: 0+1x120}
      - {series: chartfs_hits_total, values: 0+5x120}
      - {series: chartfs_fallbacks_total, values: 0+5x120}
      - {series: chartfs_stale_serves_total, values: 0+5x120}
    promql_expr_test:
      - expr: &fired count by (alertname, severity) (count_over_time(ALERTS{alertstate="firing"}[2h]))
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="ChartfsFallingBack", severity="warning"}', value: 1}
          - {labels: '{alertname="ChartfsServingStale", severity="warning"}', value: 1}

  - name: the stand-in in the same outage, with one exporter down
    interval: 1m
    input_series:
      - {series: 'up{job="chartfs-stand-in"}', values: 0x120}
      - {series: chartfs_standin_hits_total, values: 0+5x120}
      - {series: chartfs_standin_fallbacks_total, values: 0+5x120}
      - {series: chartfs_standin_stale_serves_total, values: 0+5x120}
    promql_expr_test:
      - expr: *fired
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="ChartfsStandInFallingBack", severity="warning"}', value: 1}
          - {labels: '{alertname="ChartfsServingStale", severity="warning"}', value: 1}

  - name: one refusal, and one wrong render
    interval: 1m
    input_series:
      - {series: chartfs_standin_refusals_total, values: 0x10 1x10}
      - {series: chartfs_render_mismatches_total, values: 0x10 1x10}
    promql_expr_test:
      - expr: *fired
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ChartfsRefusing", severity="warning"}', value: 1}
          - {labels: '{alertname="ChartfsWrongRender", severity="critical"}', value: 1}

  - name: the driver is up, and one of its volumes is not
    interval: 1m
    input_series:
      - {series: 'up{job="chartfs"}', values: 1x120}
      - {series: 'chartfs_volume_up{pod="1"}', values: 0x120}
      - {series: 'chartfs_volume_up{pod="2"}', values: 1x120}
    promql_expr_test:
      - expr: *fired
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="ChartfsVolumeDown", severity="critical"}', value: 1}

  - name: one replica of two is down
    interval: 1m
    input_series:
      - {series: 'up{job="chartfs", namespace="a", pod="1"}', values: 0x30}
      - {series: 'up{job="chartfs", namespace="a", pod="2"}', values: 1x30}
    promql_expr_test:
      - expr: *fired
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ChartfsReplicaDown", severity="warning"}', value: 1}

  - name: one replica of three is down
    interval: 1m
    input_series:
      - {series: 'up{job="chartfs", pod="1"}', values: 0x30}
      - {series: 'up{job="chartfs", pod="2"}', values: 1x30}
      - {series: 'up{job="chartfs", pod="3"}', values: 1x30}
    promql_expr_test:
      - expr: *fired
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ChartfsReplicaDown", severity="warning"}', value: 1}

  - name: every replica of one installation is down
    interval: 1m
    input_series:
      - {series: 'up{job="chartfs", namespace="a", pod="1"}', values: 0x30}
      - {series: 'up{job="chartfs", namespace="a", pod="2"}', values: 0x30}
      - {series: 'up{job="chartfs", namespace="b", pod="1"}', values: 1x30}
    promql_expr_test:
      - expr: *fired
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ChartfsDown", severity="critical"}', value: 1}

  - name: the mount restarts every few minutes
    interval: 1m
    input_series:
      - {series: chartfs_start_time_seconds, values: 1x4 2x4 3x4 4x4 5x4}
    promql_expr_test:
      - expr: *fired
        eval_time: 19m
        exp_samples: []
      - expr: *fired
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="ChartfsCrashLooping", severity="critical"}', value: 1}

  - name: requests wait, and no fetch ends
    interval: 1m
    input_series:
      - {series: chartfs_parked_requests, values: 0x10 3x30}
      - {series: chartfs_fetch_duration_seconds_count, values: 0+1x10 10x30}
    promql_expr_test:
      - expr: *fired
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="ChartfsStuck", severity="critical"}', value: 1}

  - name: the disk fails and the cache outgrows its quota
    interval: 1m
    input_series:
      - {series: 'chartfs_errors_total{cause="io"}', values: 0+1x90}
      - {series: 'chartfs_cache_bytes{pod="1"}', values: 120x90}
      - {series: 'chartfs_cache_quota_bytes{pod="1"}', values: 100x90}
    promql_expr_test:
      - expr: *fired
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="ChartfsCacheFaulty", severity="warning"}', value: 1}
          - {labels: '{alertname="ChartfsOverQuota", severity="warning"}', value: 1}

  - name: the worker dies, and a version is republished
    interval: 1m
    input_series:
      - {series: chartfs_worker_restarts_total, values: 0+1x10}
      - {series: chartfs_republished_total, values: 0x5 1x5}
    promql_expr_test:
      - expr: *fired
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ChartfsWorkerCrashing", severity="warning"}', value: 1}
          - {labels: '{alertname="ChartfsContentChanged", severity="info"}', value: 1}
