# Prometheus rules. For the operator, put `groups` under the `spec` of a PrometheusRule.
groups:
  - name: spot-expander
    rules:
      - alert: SpotExpanderLaunchNeedsAPerson
        expr: spot_expander_backoffs{class=~"quota|config"} > 0
        labels: { severity: warning }
        annotations:
          summary: A launch failed on {{ $labels.class }}. Read `status`, mend the cause, then `clear` the group.
      - alert: SpotExpanderPodsWaiting
        expr: max without (instance, pod) (spot_expander_longest_wait_seconds{group!="(not asked)"}) > 180
        labels: { severity: warning }
        annotations:
          summary: A pod has waited over three minutes for a node of {{ $labels.group }}. `status` names it, and `explain --pod` says why.
      # A single lost node is what spot is like.
      - alert: SpotExpanderNodesLost
        expr: max without (instance, pod) (increase(spot_expander_lost_nodes_total[10m])) > 1.5
        labels: { severity: warning }
        annotations:
          summary: The cloud has taken several nodes of {{ $labels.group }} back. See `explain --incidents`.
      # Only while their number grows, as they may then stay for long.
      - alert: SpotExpanderFellBack
        expr: >-
          max without (instance, pod) (spot_expander_group_fallback_nodes) > 0
          unless max without (instance, pod) (spot_expander_group_fallback_nodes)
          <= max without (instance, pod) (max_over_time(spot_expander_group_fallback_nodes[5m] offset 15m))
        labels: { severity: warning }
        annotations:
          summary: Spot has failed, and {{ $value }} on-demand nodes of {{ $labels.group }} stand in for it. See `explain --incidents`.
      - alert: SpotExpanderAllSpotBackedOff
        expr: max without (instance, pod) (spot_expander_group_without_spot) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No usable spot group is known for the pods of {{ $labels.group }}, so they may run on demand. Add instance families or zones.
      - alert: SpotExpanderSpotGroupBelowMinimum
        expr: spot_expander_spot_groups_below_minimum > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A spot group can't refill to its minimum size. After 15 minutes cluster-autoscaler stops all scaling, so set that minimum to 0.
      - alert: SpotExpanderStaleData
        expr: >-
          time() - spot_expander_last_read_timestamp_seconds{source=~"groups|failures"} > 600
          or time() - spot_expander_last_read_timestamp_seconds{source="spot-prices"} > 7200
          or time() - spot_expander_last_read_timestamp_seconds{source="on-demand-prices"} > 172800
          or spot_expander_groups == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Picks rest on old data, or on none. Run `doctor`.
      # Summed, because the sidecar of a standby replica is never asked.
      - alert: SpotExpanderNotAsked
        expr: >-
          sum without (instance, pod, choice) (increase(spot_expander_scale_ups_total{choice="unasked"}[1h])) > 1.5
          and sum without (instance, pod, outcome) (increase(spot_expander_requests_total{outcome="answered"}[1h])) == 0
        labels: { severity: warning }
        annotations:
          summary: Groups are growing, and cluster-autoscaler has not asked for an hour. Run `doctor`.
      - alert: SpotExpanderCertificateExpiring
        expr: (spot_expander_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The served certificate ends within a week. Renew the pair in --tls-cert.
      - alert: SpotExpanderBadConfig
        expr: spot_expander_config_valid == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The configuration ({{ $labels.part }}) can't be used. `status` says why.
      # Longer than the first two waits, so it has been given up again and again.
      - alert: SpotExpanderDrainsGivenUp
        expr: spot_expander_drain_nodes{state="given-up"} > 0
        for: 45m
        labels: { severity: info }
        annotations:
          summary: A drain to {{ $labels.reason }} keeps being given up. `status` says why.
      - alert: SpotExpanderPermissionMissing
        expr: spot_expander_permission_missing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Allow {{ $labels.action }}.
