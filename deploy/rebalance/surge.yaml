# Optional, with drain.yaml: enough to move a Deployment's only pod by a rollout.
# To limit it to some namespaces, bind it with a RoleBinding in each instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: spot-expander-surge }
rules:
  - { apiGroups: [apps], resources: [deployments], verbs: [get, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: spot-expander-surge }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spot-expander-surge }
subjects:
  - { kind: ServiceAccount, name: spot-expander, namespace: kube-system } # CHANGE for a sidecar
