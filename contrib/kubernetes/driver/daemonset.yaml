apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: chartfs-driver
  labels:
    app.kubernetes.io/name: chartfs-driver
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: chartfs-driver
  # The old pod must still be running when the new one takes over its mounts.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: chartfs-driver
    spec:
      # FUSE names a caller only if the mount's pid namespace contains it.
      hostPID: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: chartfs
          image: registry.example.com/chartfs:0.2.0
          args:
            - csi
            - --node=$(NODE)
            - --namespaces=$(NAMESPACES)
            - --kubelet-dir=/var/lib/kubelet
            - --cache=/var/cache/chartfs
            - --config=/etc/chartfs/chartfs.conf
            - --metrics=:9464
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NAMESPACES
              valueFrom:
                configMapKeyRef: {name: chartfs-driver, key: namespaces}
          ports:
            - name: chartfs-metrics
              containerPort: 9464
          # Passes once the mounts are taken over. There is no liveness probe:
          # a restart would break every mount, and the driver replaces a hung
          # one by itself.
          readinessProbe:
            httpGet: {path: /healthz, port: 9464}
            periodSeconds: 2
            timeoutSeconds: 5
          # No limits: every mount on the node is served from this container.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            # Kubernetes allows Bidirectional propagation to nothing less.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            # At the node's own path, since kubelet names targets by that.
            - name: kubelet
              mountPath: /var/lib/kubelet
              mountPropagation: Bidirectional
            - name: state
              mountPath: /run/chartfs-csi
            - name: cache
              mountPath: /var/cache/chartfs
            - name: config
              mountPath: /etc/chartfs
      volumes:
        - name: kubelet
          hostPath: {path: /var/lib/kubelet, type: Directory}
        - name: state
          hostPath: {path: /run/chartfs-csi, type: DirectoryOrCreate}
        - name: cache
          hostPath: {path: /var/cache/chartfs-csi, type: DirectoryOrCreate}
        - name: config
          configMap:
            name: chartfs-driver
