apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      initContainers:
        # Stops after the sidecar. If that died or hung without unmounting, its
        # mount would keep kubelet from ever deleting the pod.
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
          # A native sidecar: up before the repo-server, and stopped after it.
          restartPolicy: Always
          args:
            - mount
            - -f
            - --exclusive
            - --backing=/var/lib/chartfs
            - --metrics=:9464
            # Below the volume's root, so that a new mount reaches a
            # repo-server that is already running.
            - /chartfs/tmp
          env:
            - name: CHARTFS_CONFIG
              value: /etc/chartfs/chartfs.conf
          ports:
            - name: chartfs-metrics
              containerPort: 9464
          # The repo-server's own probes pass on a dead mount; these do not.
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
          # A namespace's quota may demand the memory limit, which is far above
          # what a mount needs. A CPU limit would slow every file operation.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            # Kubernetes allows Bidirectional propagation to nothing less.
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
      containers:
        - name: argocd-repo-server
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
        # Only the sidecar has this, which is what --exclusive promises.
        - name: chartfs-backing
          emptyDir: {}
        # Outlives the pod, and is shared by the replicas on one node.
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
