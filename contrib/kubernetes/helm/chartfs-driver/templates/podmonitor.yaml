{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: chartfs-driver
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.podMonitor.labels }}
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
{{- end }}
