# Adds spot-expander to an existing cluster-autoscaler Deployment (Kubernetes 1.29 or later):
#
#   kubectl -n kube-system patch deployment cluster-autoscaler --patch-file deploy/sidecar.yaml
#
# First set the image, the cloud and its variables, and the name of cluster-autoscaler's container.
# docs/install.md has the three flags that cluster-autoscaler then needs.
spec:
  template:
    spec:
      # A native sidecar: its startup probe makes sure that ca.crt exists before cluster-autoscaler,
      # which exits without it.
      initContainers:
        - name: spot-expander
          restartPolicy: Always
          image: spot-expander:0.1.0
          args: [serve, --cloud=aws, --state-dir=/var/lib/spot-expander, --log-format=json]
          env:
            - { name: AWS_REGION, value: us-east-1 }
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
            requests: { cpu: 20m, memory: 64Mi }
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
      containers:
        - name: cluster-autoscaler
          volumeMounts:
            - { name: spot-expander, mountPath: /var/lib/spot-expander, readOnly: true }
      volumes:
        - { name: spot-expander, emptyDir: {} }
