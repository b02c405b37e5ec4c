# Adds a native sidecar (Kubernetes 1.29 or later) to the Deployment kube-system/cluster-autoscaler,
# whose first container has its flags in `command` and whose service account has its name, as in the
# official manifests.
# It replaces your expander chain with grpc,least-waste, and changes nothing else of yours.
# `spot-expander generate` prints a patch that keeps the chain.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [../settings, ../../ledger]
configMapGenerator:
  - name: spot-expander-env
    behavior: merge
    literals: [SPOT_EXPANDER_KEEP_LEDGER=true]
patches:
  - path: pod.yaml
  - target: { kind: RoleBinding, name: spot-expander-ledger }
    patch: |
      - { op: replace, path: /subjects/0/name, value: cluster-autoscaler }
  - target: { kind: Deployment, name: cluster-autoscaler }
    patch: |
      - { op: add, path: /spec/template/spec/containers/0/command/-, value: "--expander=grpc,least-waste" }
      - { op: add, path: /spec/template/spec/containers/0/command/-, value: "--grpc-expander-url=127.0.0.1:7000" }
      - { op: add, path: /spec/template/spec/containers/0/command/-, value: --grpc-expander-cert=/var/lib/spot-expander/ca.crt }
