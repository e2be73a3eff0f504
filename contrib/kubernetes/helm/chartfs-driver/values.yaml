image:
  repository: registry.example.com/chartfs
  # The default is the chart's appVersion.
  tag: ""
imagePullSecrets: []

# The namespaces that are served. "ci=20G" gives one a quota other than max-size.
namespaces:
  - argocd

# chartfs.conf. It is for every namespace, so it may name no credential.
config: |
  [cache]
  max-size = 5G

# Directories on each node.
kubeletDir: /var/lib/kubelet
cacheDir: /var/cache/chartfs-csi

# More of the container's arguments and environment, such as HTTPS_PROXY.
extraArgs: []
env: []
# For files that the config or the environment names.
volumes: []
volumeMounts: []

# No limits: every mount on the node is served from this container.
resources:
  requests: {cpu: 100m, memory: 128Mi}

podAnnotations: {}
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
