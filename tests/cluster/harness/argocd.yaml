# As much of Argo CD as renders and syncs an Application, under the names that
# its own manifests use.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: applications.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {kind: Application, plural: applications}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: appprojects.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {kind: AppProject, plural: appprojects}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: argocd-application-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: argocd-application-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: argocd-application-controller, namespace: argocd}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: argocd-ssh-known-hosts-cm}
data: {ssh_known_hosts: ""}
---
apiVersion: v1
kind: Service
metadata: {name: argocd-redis}
spec:
  selector: {app.kubernetes.io/name: argocd-redis}
  ports: [{port: 6379}]
---
apiVersion: v1
kind: Service
metadata: {name: argocd-repo-server}
spec:
  selector: {app.kubernetes.io/name: argocd-repo-server}
  ports: [{port: 8081}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: argocd-redis}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: argocd-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: argocd-redis}
    spec:
      containers:
        - name: redis
          image: registry.example.com/argocd:test
          args: [redis-server, --save, "", --requirepass, $(REDIS_PASSWORD)]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: argocd-redis, key: auth}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: argocd-application-controller}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: argocd-application-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: argocd-application-controller}
    spec:
      serviceAccountName: argocd-application-controller
      containers:
        - name: argocd-application-controller
          image: registry.example.com/argocd:test
          args:
            - argocd-application-controller
            - --app-resync=86400
            - --repo-server-timeout-seconds=300
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: argocd-redis, key: auth}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
---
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
      containers:
        - name: argocd-repo-server
          image: registry.example.com/argocd:test
          args: [argocd-repo-server]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: argocd-redis, key: auth}
            - {name: HELM_CACHE_HOME, value: /helm-working-dir}
            - {name: HELM_CONFIG_HOME, value: /helm-working-dir}
            - {name: HELM_DATA_HOME, value: /helm-working-dir}
          readinessProbe:
            httpGet: {path: /healthz, port: 8084}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: helm-working-dir, mountPath: /helm-working-dir}
            - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
            - {name: ssh-known-hosts, mountPath: /app/config/ssh}
            - {name: tls-certs, mountPath: /app/config/tls}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: helm-working-dir, emptyDir: {}}
        - {name: plugins, emptyDir: {}}
        - {name: ssh-known-hosts, configMap: {name: argocd-ssh-known-hosts-cm}}
        - {name: tls-certs, configMap: {name: argocd-tls-certs-cm}}
        - {name: tmp, emptyDir: {}}
