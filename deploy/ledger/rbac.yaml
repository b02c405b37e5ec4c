# For --config-map, and for --keep-ledger, which lets the report and the record outlive our pod.
# `generate`, the Helm values and the kustomizations include it. The namespace is cluster-autoscaler's.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: spot-expander-ledger, namespace: kube-system }
rules:
  - { apiGroups: [""], resources: [configmaps], resourceNames: [spot-expander], verbs: [get] }
  # Cluster-autoscaler's own Events have the whole of an error that its status cuts short.
  - { apiGroups: [""], resources: [events], verbs: [list] }
  # A server-side apply creates them, and that request carries the name. Only `uninstall` deletes.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [spot-expander-ledger, spot-expander-record]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: spot-expander-ledger, namespace: kube-system }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: spot-expander-ledger }
subjects:
  - { kind: ServiceAccount, name: spot-expander, namespace: kube-system } # CHANGE for a sidecar
