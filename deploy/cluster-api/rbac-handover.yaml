# For the mode handover, beside rbac.yaml and with the same namespace and subject.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: spot-expander-withdrawals, namespace: default }
rules:
  - { apiGroups: [cluster.x-k8s.io], resources: [machines, machinedeployments/scale, machinesets/scale], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: spot-expander-withdrawals, namespace: default }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: spot-expander-withdrawals }
subjects:
  - { kind: ServiceAccount, name: spot-expander, namespace: kube-system }
