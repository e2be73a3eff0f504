# Values for the argo-cd Helm chart that do what ../sidecar does; the reasons
# are given there. Helm replaces lists, so merge these with any of your own.
repoServer:
  initContainers:
    - name: chartfs-cleanup
      image: registry.example.com/chartfs:0.2.0
      restartPolicy: Always
      command:
        - sh
        - -c
        - |
          trap 'while umount -c --force --lazy /chartfs/tmp; do :; done; exit 0' TERM
          sleep infinity & wait
      resources:
        requests: {cpu: 1m, memory: 4Mi}
        limits: {memory: 64Mi}
      securityContext:
        privileged: true
        runAsNonRoot: false
        runAsUser: 0
        readOnlyRootFilesystem: true
      volumeMounts:
        - name: chartfs-mount
          mountPath: /chartfs
          mountPropagation: Bidirectional
    - name: chartfs
      image: registry.example.com/chartfs:0.2.0
      restartPolicy: Always
      args:
        - mount
        - -f
        - --exclusive
        - --backing=/var/lib/chartfs
        - --metrics=:9464
        - /chartfs/tmp
      env:
        - name: CHARTFS_CONFIG
          value: /etc/chartfs/chartfs.conf
      ports:
        - name: chartfs-metrics
          containerPort: 9464
      startupProbe:
        httpGet: {path: /healthz, port: 9464}
        periodSeconds: 1
        timeoutSeconds: 5
        failureThreshold: 60
      readinessProbe:
        httpGet: {path: /healthz, port: 9464}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 2
      livenessProbe:
        httpGet: {path: /healthz, port: 9464}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {memory: 1Gi}
      securityContext:
        privileged: true
        runAsNonRoot: false
        runAsUser: 0
        readOnlyRootFilesystem: true
      volumeMounts:
        - name: chartfs-mount
          mountPath: /chartfs
          mountPropagation: Bidirectional
        - name: chartfs-backing
          mountPath: /var/lib/chartfs
        - name: chartfs-cache
          mountPath: /var/cache/chartfs
        - name: chartfs-config
          mountPath: /etc/chartfs
        - name: chartfs-credentials
          mountPath: /run/secrets/chartfs
        - name: tls-certs
          mountPath: /app/config/tls
        - name: ssh-known-hosts
          mountPath: /app/config/ssh
  env:
    - name: TMPDIR
      value: /chartfs/tmp
  volumeMounts:
    - name: chartfs-mount
      mountPath: /chartfs
      mountPropagation: HostToContainer
  volumes:
    - name: chartfs-mount
      emptyDir: {}
    - name: chartfs-backing
      emptyDir: {}
    - name: chartfs-cache
      hostPath:
        path: /var/cache/chartfs-argocd
        type: DirectoryOrCreate
    - name: chartfs-config
      configMap:
        name: chartfs
    - name: chartfs-credentials
      secret:
        secretName: chartfs-credentials
        optional: true
        defaultMode: 256 # 0400

extraObjects:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: chartfs
      namespace: "{{ .Release.Namespace }}"
    data:
      chartfs.conf: |
        [cache]
        max-size = 5G

        [credentials]
        argocd-tls = /app/config/tls
        known-hosts-file = /app/config/ssh/ssh_known_hosts
  # Only beside the chart's own policy: alone, it would shut every other port.
  - |
    {{- if or .Values.global.networkPolicy.create (.Values.repoServer.networkPolicy).create }}
    apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata:
      name: chartfs-metrics
      namespace: {{ include "argo-cd.namespace" . }}
    spec:
      podSelector:
        matchLabels:
          {{- include "argo-cd.selectorLabels" (dict "context" . "name" .Values.repoServer.name) | nindent 6 }}
      ingress:
        - from:
            - namespaceSelector: {}
          ports:
            - port: 9464
    {{- end }}
