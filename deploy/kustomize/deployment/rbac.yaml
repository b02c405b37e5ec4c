apiVersion: v1
kind: ServiceAccount
metadata: { name: spot-expander }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: spot-expander }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [list, watch] }
  - { apiGroups: [""], resources: [pods], verbs: [get, list, watch] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status, spot-expander], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: spot-expander }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spot-expander }
subjects:
  - { kind: ServiceAccount, name: spot-expander }
