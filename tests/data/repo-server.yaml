# The parts of an Argo CD installation that contrib/kubernetes relies on: the
# repo-server's names, labels, volumes and confinement, and its network policy.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
  labels: {app.kubernetes.io/name: argocd-repo-server}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: argocd-repo-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: argocd-repo-server}
    spec:
      automountServiceAccountToken: false
      initContainers:
        - name: copyutil
          image: registry.example.com/argocd:3
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: var-files, mountPath: /var/run/argocd}
      containers:
        - name: argocd-repo-server
          image: registry.example.com/argocd:3
          env:
            - {name: HELM_CACHE_HOME, value: /helm-working-dir}
          ports: [{containerPort: 8081}, {containerPort: 8084}]
          securityContext: *confined
          volumeMounts:
            - {name: helm-working-dir, mountPath: /helm-working-dir}
            - {name: ssh-known-hosts, mountPath: /app/config/ssh}
            - {name: tls-certs, mountPath: /app/config/tls}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: helm-working-dir, emptyDir: {}}
        - {name: ssh-known-hosts, configMap: {name: argocd-ssh-known-hosts-cm}}
        - {name: tls-certs, configMap: {name: argocd-tls-certs-cm}}
        - {name: tmp, emptyDir: {}}
        - {name: var-files, emptyDir: {}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: argocd-repo-server-network-policy
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: argocd-repo-server}
  ingress:
    - ports: [{port: 8081}, {port: 8084}]
