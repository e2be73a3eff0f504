# Has the Prometheus Operator scrape the CSI driver, as the job "chartfs". Apply
# it in the driver's namespace.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: chartfs-driver
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: chartfs-driver
  podMetricsEndpoints:
    - port: chartfs-metrics
      # "namespace" and "pod" name the pod that has the volume.
      honorLabels: true
      relabelings:
        - targetLabel: job
          replacement: chartfs
