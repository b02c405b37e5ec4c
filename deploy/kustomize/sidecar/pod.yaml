apiVersion: apps/v1
kind: Deployment
metadata: { name: cluster-autoscaler, namespace: kube-system }
spec:
  template:
    spec:
      # Its startup probe holds cluster-autoscaler back until ca.crt exists.
      initContainers:
        - name: spot-expander
          image: spot-expander:0.1.0
          args: [serve]
          restartPolicy: Always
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
      containers:
        - name: cluster-autoscaler
          volumeMounts:
            - { name: spot-expander, mountPath: /var/lib/spot-expander, readOnly: true }
      volumes:
        # In memory, since cluster-autoscaler removes no node that has a pod with local storage.
        - { name: spot-expander, emptyDir: { medium: Memory } }
        - { name: spot-expander-config, configMap: { name: spot-expander, optional: true } }
