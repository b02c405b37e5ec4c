# Override these from your own kustomization, with a patch: a generator there would run before a component.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
configMapGenerator:
  - name: spot-expander-env
    literals:
      - SPOT_EXPANDER_CLOUD=aws
      # Holds it in shadow. With false, the `mode` of config.yaml counts, or else it picks.
      - SPOT_EXPANDER_OBSERVE=true
      - SPOT_EXPANDER_FAIL_OPEN=true
      - SPOT_EXPANDER_STATE_DIR=/var/lib/spot-expander
      - SPOT_EXPANDER_CONFIG=/etc/spot-expander/config.yaml
      - SPOT_EXPANDER_CONFIG_MAP=spot-expander
      - SPOT_EXPANDER_LOG_FORMAT=json
  # Its name stays the same, so that an edit is reloaded and restarts nothing.
  - name: spot-expander
    literals:
      - "config.yaml=# See docs/configuration.md."
    options:
      disableNameSuffixHash: true
