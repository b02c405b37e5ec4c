# Values for the official cluster-autoscaler chart, 9.42.0 or later, on Kubernetes 1.29 or later.
# `spot-expander generate` adds all of this to your own values. To use these instead, edit each line
# marked CHANGE, and give this file after your own. Beside adding the sidecar, it changes this:
# - It replaces your expander chain. Without `priority` there, the chart deletes your priorities.
# - Helm replaces lists, so your initContainers, extraVolumes, extraVolumeMounts and extraObjects
#   are lost unless you merge them in here.
# - It sets cloudProvider, and the security context of cluster-autoscaler's own container.
cloudProvider: gce

extraArgs:
  expander: grpc,least-waste # CHANGE, to grpc and then the chain that you have
  grpc-expander-url: 127.0.0.1:7000
  grpc-expander-cert: /var/lib/spot-expander/ca.crt

# A native sidecar: its startup probe holds cluster-autoscaler back until ca.crt exists. The chart's
# environment doesn't reach it. Settings are variables, so that `kubectl exec` has them too.
initContainers:
  - name: spot-expander
    image: spot-expander:0.1.0 # CHANGE
    args: [serve]
    restartPolicy: Always
    env:
      - { name: SPOT_EXPANDER_CLOUD, value: gcp }
      - { name: SPOT_EXPANDER_DEFAULT_MODE, value: shadow }
      - { name: SPOT_EXPANDER_FAIL_OPEN, value: "true" }
      - { name: SPOT_EXPANDER_KEEP_LEDGER, value: "true" }
      - { name: SPOT_EXPANDER_STATE_DIR, value: /var/lib/spot-expander }
      - { name: SPOT_EXPANDER_CONFIG, value: /etc/spot-expander/config.yaml }
      - { name: SPOT_EXPANDER_CONFIG_MAP, value: spot-expander }
      - { name: SPOT_EXPANDER_LOG_FORMAT, value: json }
      - { name: GOOGLE_CLOUD_PROJECT, value: my-project } # CHANGE
      - { name: SPOT_EXPANDER_NODE_GROUP_AUTO_DISCOVERY, value: "mig:namePrefix=my-cluster" } # CHANGE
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

extraVolumes:
  # In memory, since cluster-autoscaler removes no node that has a pod with local storage.
  - { name: spot-expander, emptyDir: { medium: Memory } }
  - { name: spot-expander-config, configMap: { name: spot-expander, optional: true } }
extraVolumeMounts:
  - { name: spot-expander, mountPath: /var/lib/spot-expander, readOnly: true }

extraObjects:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: spot-expander
      namespace: "{{ .Release.Namespace }}"
    data:
      config.yaml: |
        # See docs/configuration.md. Edits apply without a restart.
        mode: shadow # shadow, pick or handover
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: { name: spot-expander-ledger, namespace: "{{ .Release.Namespace }}" }
    rules:
      - { apiGroups: [""], resources: [configmaps], resourceNames: [spot-expander], verbs: [get] }
      - { apiGroups: [""], resources: [events], verbs: [list] }
      - apiGroups: [""]
        resources: [configmaps]
        resourceNames: [spot-expander-ledger, spot-expander-record]
        verbs: [get, create, patch, delete]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: { name: spot-expander-ledger, namespace: "{{ .Release.Namespace }}" }
    roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: spot-expander-ledger }
    subjects:
      - kind: ServiceAccount
        name: '{{ include "cluster-autoscaler.serviceAccountName" . }}'
        namespace: "{{ .Release.Namespace }}"

# For cluster-autoscaler's own container, so that the pod meets the restricted Pod Security level.
containerSecurityContext:
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile: { type: RuntimeDefault }
