# Expects the mounts' scrape job to be called "chartfs". Give the stand-in's
# exporter another job, since renders do not need it to be up.
#
# "critical" means that renders are failing and will not recover by themselves;
# page for that alone. When a fetch fails the tool pulls the chart itself, so
# trouble at an origin, or a typo in a manifest, is never more than a warning.
groups:
  - name: chartfs
    rules:
      - alert: ChartfsDown
        expr: max by (job, namespace) (up{job="chartfs"}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No chartfs mount answers.
          action: Read its log, and run "chartfs doctor" beside it.

      # The CSI driver stays up when it cannot make a mount again.
      - alert: ChartfsVolumeDown
        expr: chartfs_volume_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A pod's volume does not answer.
          action: Read the log of the driver on that pod's node.

      - alert: ChartfsCrashLooping
        expr: changes(chartfs_start_time_seconds[30m]) >= 4
        labels:
          severity: critical
        annotations:
          summary: The mount keeps restarting, and fails renders each time.
          action: Look for OOM kills and failed probes; roll back a new release.

      # Every wait ends by the deadline, so this cannot be a slow origin.
      - alert: ChartfsStuck
        expr: |
          min_over_time(chartfs_parked_requests[10m]) > 0
          and increase(chartfs_fetch_duration_seconds_count[10m]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Builds wait for charts, and no fetch ever ends.
          action: Save the output of "chartfs status", then restart the mount.

      - alert: ChartfsReplicaDown
        expr: |
          up{job="chartfs"} == 0
          and on (job, namespace) up{job="chartfs"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: One mount does not answer; others do.
          action: Read its log, and run "chartfs doctor" beside it.

      - alert: ChartfsFallingBack
        expr: |
          increase(chartfs_fallbacks_total[15m]) >= 10
          and increase(chartfs_fallbacks_total[15m])
            > increase(chartfs_hits_total[15m]) / 4
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Tools pull many charts themselves, and can race again.
          action: '"chartfs status" lists the recent errors.'

      - alert: ChartfsStandInFallingBack
        expr: |
          increase(chartfs_standin_fallbacks_total[15m]) >= 10
          and increase(chartfs_standin_fallbacks_total[15m])
            > increase(chartfs_standin_hits_total[15m]) / 4
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The stand-in leaves many commands to helm, which asks the origin.
          action: '"chartfs doctor" names the source, the cause and the fix.'

      - alert: ChartfsRefusing
        expr: |
          increase(chartfs_refusals_total[15m]) > 0
          or increase(chartfs_standin_refusals_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A lock, a signature or the config has stopped a build.
          action: The build's error has the reason, and so has "chartfs explain".

      - alert: ChartfsWrongRender
        expr: increase(chartfs_render_mismatches_total[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: A cached render differed from helm's, and may have been deployed.
          action: '"chartfs status" names the chart. Hard-refresh its applications.'

      - alert: ChartfsServingStale
        expr: |
          increase(chartfs_stale_serves_total[15m]) > 0
          or increase(chartfs_standin_stale_serves_total[15m]) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: An origin has been failing for an hour; cached charts still build.
          action: The log names the origin. New versions cannot be had from it.

      - alert: ChartfsCacheFaulty
        expr: increase(chartfs_errors_total{cause="io"}[15m]) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: Fetches keep failing on the local disk.
          action: Run "chartfs doctor" and "chartfs verify".

      - alert: ChartfsOverQuota
        expr: |
          chartfs_cache_bytes > 1.1 * (chartfs_cache_quota_bytes > 0)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: What is in use does not fit the cache's quota.
          action: Raise max-size, after checking that the volume has room.

      - alert: ChartfsWorkerCrashing
        expr: increase(chartfs_worker_restarts_total[30m]) >= 3
        labels:
          severity: warning
        annotations:
          summary: The download worker keeps dying.
          action: Look for OOM kills, and in the log for the chart it was on.

      - alert: ChartfsContentChanged
        expr: |
          increase(chartfs_republished_total[1h]) > 0
          or increase(chartfs_digest_mismatches_total[1h]) > 0
        labels:
          severity: info
        annotations:
          summary: A version was republished, or does not match its digest.
          action: The log names the chart. Ask its publisher whether that was meant.
