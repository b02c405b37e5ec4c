# For the Prometheus Operator. It scrapes every pod of this namespace that has our admin port.
# Add the labels that your Prometheus selects PodMonitors by, such as `release`.
# `generate` writes one that has them, and that selects only cluster-autoscaler's pods.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: { name: spot-expander, namespace: kube-system }
spec:
  selector: {}
  podMetricsEndpoints:
    - port: expander-admin
