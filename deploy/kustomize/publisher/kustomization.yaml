# Keeps the priority expander's config map in step, for AKS, kops and Gardener. See docs/publishing.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources: [../deployment, ../../ledger, rbac.yaml]
configMapGenerator:
  - name: spot-expander-env
    behavior: merge
    literals: [SPOT_EXPANDER_PUBLISH=true, SPOT_EXPANDER_KEEP_LEDGER=true]
