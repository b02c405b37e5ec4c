# For the cluster that holds the machine objects. Set their namespace, and the subject that we use there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: spot-expander-machines, namespace: default }
rules:
  - { apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, watch] }
  - { apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinesets, machinepools], verbs: [list] }
  - { apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [list] }
  # Optional. The GCP provider tells why a launch failed only in an Event.
  - { apiGroups: [""], resources: [events], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: spot-expander-machines, namespace: default }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: spot-expander-machines }
subjects:
  - { kind: ServiceAccount, name: spot-expander, namespace: kube-system }
