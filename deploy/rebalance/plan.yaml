# Read-only: enough for a dry run of drains or decay. A sidecar runs as cluster-autoscaler's account.
# `generate` adds each file of this folder that the config needs, bound to that account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: spot-expander-plan }
rules:
  - { apiGroups: [""], resources: [pods, persistentvolumeclaims, persistentvolumes, resourcequotas], verbs: [list, watch] }
  - { apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch] }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: spot-expander-plan }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spot-expander-plan }
subjects:
  - { kind: ServiceAccount, name: spot-expander, namespace: kube-system } # CHANGE for a sidecar
