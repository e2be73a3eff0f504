apiVersion: v1
kind: ConfigMap
metadata:
  name: chartfs-driver
  namespace: {{ .Release.Namespace }}
data:
  chartfs.conf: {{ .Values.config | quote }}
  namespaces: {{ join "," .Values.namespaces | quote }}
