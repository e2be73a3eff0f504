# Has the Prometheus Operator scrape the sidecar, as the job "chartfs". Apply
# it in Argo CD's namespace.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: chartfs
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: argocd-repo-server
  podMetricsEndpoints:
    - port: chartfs-metrics
      relabelings:
        - targetLabel: job
          replacement: chartfs
