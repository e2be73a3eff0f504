{{- /* contrib/kubernetes/driver/daemonset.yaml gives the reasons. */ -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: chartfs-driver
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: chartfs-driver
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: chartfs-driver
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: chartfs-driver
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: chartfs
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          args:
            - csi
            - --node=$(NODE)
            - --namespaces=$(NAMESPACES)
            - --kubelet-dir={{ .Values.kubeletDir }}
            - --cache=/var/cache/chartfs
            - --config=/etc/chartfs/chartfs.conf
            - --metrics=:9464
            {{- with .Values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NAMESPACES
              valueFrom:
                configMapKeyRef: {name: chartfs-driver, key: namespaces}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: chartfs-metrics
              containerPort: 9464
          readinessProbe:
            httpGet: {path: /healthz, port: 9464}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: kubelet
              mountPath: {{ .Values.kubeletDir }}
              mountPropagation: Bidirectional
            - name: state
              mountPath: /run/chartfs-csi
            - name: cache
              mountPath: /var/cache/chartfs
            - name: config
              mountPath: /etc/chartfs
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: kubelet
          hostPath: {path: {{ .Values.kubeletDir }}, type: Directory}
        - name: state
          hostPath: {path: /run/chartfs-csi, type: DirectoryOrCreate}
        - name: cache
          hostPath: {path: {{ .Values.cacheDir }}, type: DirectoryOrCreate}
        - name: config
          configMap:
            name: chartfs-driver
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
