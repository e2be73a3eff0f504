apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      initContainers:
        # /opt/chartfs has its own loader and libraries, since Argo CD's image
        # lacks them.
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
      containers:
        - name: argocd-repo-server
          env:
            - name: PATH
              value: /opt/chartfs/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
            - name: CHARTFS_CACHE
              value: /var/cache/chartfs
            - name: CHARTFS_CONFIG
              value: /etc/chartfs/chartfs.conf
            # The container's log. Argo CD discards helm's standard error.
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
        # Lasts as long as the pod; the cache-claim component makes it stay.
        - name: chartfs-cache
          emptyDir: {}
        - name: chartfs-config
          configMap:
            name: chartfs
