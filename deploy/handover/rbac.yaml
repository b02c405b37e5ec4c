# Optional with --handover: lets holds outlive our pod, and reach the other replica.
# The namespace is cluster-autoscaler's. A sidecar runs as cluster-autoscaler's account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: spot-expander-handover, namespace: kube-system }
rules:
  # A server-side apply creates it, and that request carries the name. Only `uninstall` deletes.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [spot-expander-holds]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: spot-expander-handover, namespace: kube-system }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: spot-expander-handover }
subjects:
  - { kind: ServiceAccount, name: spot-expander, namespace: kube-system } # CHANGE for a sidecar
