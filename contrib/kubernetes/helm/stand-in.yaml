# Values for the argo-cd Helm chart that do what ../stand-in does; the reasons
# are given there. Helm replaces lists, so merge these with any of your own.
repoServer:
  initContainers:
    - name: chartfs
      image: registry.example.com/chartfs:0.2.0
      command: [cp, -RPf, /opt/chartfs/., /target]
      resources:
        requests: {cpu: 10m, memory: 16Mi}
        limits: {memory: 128Mi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      volumeMounts:
        - name: chartfs-programs
          mountPath: /target
  env:
    - name: PATH
      value: /opt/chartfs/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
    - name: CHARTFS_CACHE
      value: /var/cache/chartfs
    - name: CHARTFS_CONFIG
      value: /etc/chartfs/chartfs.conf
    - name: CHARTFS_WARNINGS
      value: /proc/1/fd/2
  volumeMounts:
    - name: chartfs-programs
      mountPath: /opt/chartfs
      readOnly: true
    - name: chartfs-cache
      mountPath: /var/cache/chartfs
    - name: chartfs-config
      mountPath: /etc/chartfs
  volumes:
    - name: chartfs-programs
      emptyDir: {}
    - name: chartfs-cache
      emptyDir: {}
    - name: chartfs-config
      configMap:
        name: chartfs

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
