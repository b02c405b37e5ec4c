apiVersion: apps/v1
kind: Deployment
metadata: { name: spot-expander }
spec:
  # Budgets and scale-ups in progress are in one process's memory.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: spot-expander }
  template:
    metadata:
      labels: { app.kubernetes.io/name: spot-expander }
    spec:
      serviceAccountName: spot-expander
      priorityClassName: system-cluster-critical
      containers:
        - name: spot-expander
          image: spot-expander:0.1.0
          args: [serve]
          envFrom:
            - configMapRef: { name: spot-expander-env }
          ports:
            - { name: expander-admin, containerPort: 7001 }
          startupProbe:
            httpGet: { path: /readyz, port: 7001 }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: 7001 }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 20m, memory: 96Mi }
            limits: { memory: 192Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: spot-expander, mountPath: /var/lib/spot-expander }
            - { name: spot-expander-config, mountPath: /etc/spot-expander, readOnly: true }
      volumes:
        # In memory, since cluster-autoscaler removes no node that has a pod with local storage.
        - { name: spot-expander, emptyDir: { medium: Memory } }
        - { name: spot-expander-config, configMap: { name: spot-expander, optional: true } }
