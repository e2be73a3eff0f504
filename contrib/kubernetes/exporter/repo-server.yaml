apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      containers:
        # Keeps it first, and so the one that kubectl chooses.
        - name: argocd-repo-server
        - name: chartfs-exporter
          image: registry.example.com/chartfs:0.2.0
          args: [exporter, --cache=/var/cache/chartfs, "--metrics=:9464"]
          ports:
            # Not chartfs-metrics, which is scraped and alerted on as a mount.
            - name: chartfs-standin
              containerPort: 9464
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
            - name: chartfs-cache
              mountPath: /var/cache/chartfs
              readOnly: true
