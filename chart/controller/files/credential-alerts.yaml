# Every expression aggregates down to the labels that name the problem, with job and namespace to name
# the installation. So one problem makes one alert, whichever replica exports it.
#
# Every series is read through last_over_time(...[4m10s]). That bridges a restart or hand-over of two
# minutes at a scrape interval of one, and is shorter than any hold. A gauge that only the leader
# fills is read through max_over_time, since a new leader exports 0 until it has listed. The ten
# seconds keep a sample off a range's left edge, which Prometheus 2 includes and 3 does not.
#
# The recording rules read each large family once, and keep only what is in trouble. They must stay
# in this group and before the alerts, which then see them in the same pass.
#
# A counter can rise before a new process is first scraped, where increase() would miss it. So any
# count in a process under ten minutes old is a rise too.
groups:
  - name: nvke-credential-lifecycle
    rules:
      # For each cluster of each replica, the share of its latest scrapes in which it had the database.
      # Every version exports this one series for each cluster that it owns, whatever its state.
      - record: nvke:replica_contact
        expr: |
          group by (job, namespace, instance, pod, tenant_cluster) (last_over_time(nvke_controller_renewal_state{state="failed"}[4m10s]))
          * on (job, namespace, instance, pod) group_left ()
          max by (job, namespace, instance, pod) (avg_over_time(nvke_controller_credential_metrics_collection_success[4m10s]))

      # Where several replicas export a cluster, the one in the best contact wins. One that has stopped
      # exporting it wins only over a replica with no contact at all.
      - record: nvke:replica_outdated
        expr: |
          nvke:replica_contact
          < on (job, namespace, tenant_cluster) group_left ()
          max by (job, namespace, tenant_cluster) (
            nvke:replica_contact and on (job, namespace, instance, pod, tenant_cluster) nvke_controller_renewal_state{state="failed"}
          )
          or
          nvke:replica_contact == 0 and on (job, namespace, tenant_cluster) nvke:replica_contact > 0

      # A node that has left the summary of a cluster which is still exported. Its last values are void.
      - record: nvke:node_left_summary
        expr: |
          last_over_time(nvke_controller_summary_node_listed[4m10s])
          unless nvke_controller_summary_node_listed
          and on (job, namespace, instance, pod, tenant_cluster) nvke_controller_summary_nodes_not_inspected

      # With no node, it is of the whole cluster. One that a cluster is exported without has been removed.
      - record: nvke:silence_end
        expr: |
          max by (job, namespace, tenant_cluster, node) (
            (
              nvke_controller_silence_end_timestamp_seconds
              or
              last_over_time(nvke_controller_silence_end_timestamp_seconds[4m10s])
              unless on (job, namespace, tenant_cluster) nvke_controller_joined_nodes
            )
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )

      # Nothing in such a cluster can be seen, and one alert says so.
      - record: nvke:cluster_relays_down
        expr: |
          max by (job, namespace, tenant_cluster) (
            (
              nvke_controller_cluster_relays_down
              or
              last_over_time(nvke_controller_cluster_relays_down[4m10s])
              unless on (job, namespace, tenant_cluster) nvke_controller_joined_nodes
            )
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )

      - record: nvke:warning_window_seconds
        expr: |
          max by (job, namespace) (last_over_time(nvke_controller_certificate_warning_window_seconds[4m10s]))

      - record: nvke:node_not_inspected
        expr: |
          min by (job, namespace, tenant_cluster, node) (
            (
              nvke_controller_certificate_inspection_available == 0
              or
              # A node that has left a cluster which is still exported is gone, not being handed over.
              last_over_time(nvke_controller_certificate_inspection_available[4m10s]) == 0
              unless on (job, namespace, tenant_cluster) nvke_controller_joined_nodes
            )
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )

      # Only of the certificates that are inside the widest window.
      - record: nvke:certificate_seconds_left
        expr: |
          min by (job, namespace, tenant_cluster, node, credential) (
            last_over_time(nvke_controller_certificate_not_after_timestamp_seconds[4m10s])
              < time() + scalar(max(nvke:warning_window_seconds > 7 * 86400) or vector(7 * 86400))
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
            unless on (job, namespace, instance, pod, tenant_cluster, node) nvke:node_left_summary
          ) - time()

      # A short-lived certificate's windows are at most a share of its life.
      - record: nvke:certificate_share_left
        expr: |
          nvke:certificate_seconds_left
            / max by (job, namespace, tenant_cluster, node, credential) (
              last_over_time(nvke_controller_certificate_lifetime_seconds[4m10s])
              and on (job, namespace, tenant_cluster, node, credential) nvke:certificate_seconds_left
            )

      - record: nvke:certificate_rotates
        expr: |
          nvke:certificate_seconds_left{credential=~"kubelet-client|kubelet-serving"}
          unless on (job, namespace, tenant_cluster, node, credential) (
            last_over_time(nvke_controller_certificate_rotation_off[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )

      # Missing or stale, and either required or near its expiry.
      - record: nvke:certificate_unobserved
        expr: |
          min by (job, namespace, tenant_cluster, node, credential) (
            last_over_time(nvke_controller_certificate_observation_available[4m10s]) == 0
            unless (
              last_over_time(nvke_controller_certificate_required[4m10s]) == 0
              unless on (job, namespace, tenant_cluster, node, credential) nvke:certificate_seconds_left
            )
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
            unless on (job, namespace, instance, pod, tenant_cluster, node) nvke:node_left_summary
          )

      - record: nvke:certificate_critical
        expr: |
          (nvke:certificate_rotates < 86400 unless nvke:certificate_share_left >= 1 / 20)
          or
          (
            nvke:certificate_seconds_left{credential!="kubelet-self-signed"} < 7 * 86400
            unless nvke:certificate_rotates
            unless nvke:certificate_share_left >= 1 / 10
          )

      - record: nvke:certificate_critical_confirmed
        expr: |
          nvke:certificate_critical unless nvke:certificate_unobserved

      # What is wrong with each cluster and its nodes. Each problem has the alert of its name, below.
      - record: nvke:problem
        labels: {problem: CertificateExpiring}
        expr: |
          nvke:certificate_seconds_left < on (job, namespace) group_left () nvke:warning_window_seconds
          unless nvke:certificate_rotates
          unless nvke:certificate_share_left >= 1 / 4
          unless nvke:certificate_unobserved

      - record: nvke:problem
        labels: {problem: KubeletCertificateExpiring}
        expr: |
          nvke:certificate_rotates < 7 * 86400
          unless nvke:certificate_share_left >= 1 / 10
          unless nvke:certificate_unobserved

      - record: nvke:problem
        labels: {problem: CertificateExpiryImminent}
        expr: |
          nvke:certificate_critical
          # When the observation goes stale, this lasts until the next rule's hold is over.
          and last_over_time(nvke:certificate_critical_confirmed[7m10s])

      - record: nvke:problem
        labels: {problem: CertificateUnconfirmedNearExpiry}
        expr: |
          nvke:certificate_critical
          and nvke:certificate_unobserved
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1

      - record: nvke:problem
        labels: {problem: CertificateAuthorityExpiring}
        expr: |
          min by (job, namespace, tenant_cluster, credential) (
            nvke:certificate_seconds_left{credential=~"kubernetes-ca|client-ca|front-proxy-ca|etcd-ca|etcd-peer-ca"}
              < on (job, namespace) group_left () nvke:warning_window_seconds
            unless nvke:certificate_unobserved
            unless on (job, namespace, tenant_cluster, node) nvke:silence_end > time()
          )
          and count by (job, namespace, tenant_cluster, credential) (
            nvke:certificate_seconds_left{credential=~"kubernetes-ca|client-ca|front-proxy-ca|etcd-ca|etcd-peer-ca"}
              < on (job, namespace) group_left () nvke:warning_window_seconds
            unless nvke:certificate_unobserved
            unless on (job, namespace, tenant_cluster, node) nvke:silence_end > time()
          ) > 1

      - record: nvke:problem
        labels: {problem: CertificateAuthorityExpiryImminent}
        expr: |
          min by (job, namespace, tenant_cluster, credential) (
            nvke:certificate_critical_confirmed{credential=~"kubernetes-ca|client-ca|front-proxy-ca|etcd-ca|etcd-peer-ca"}
            unless on (job, namespace, tenant_cluster, node) nvke:silence_end > time()
          )
          and count by (job, namespace, tenant_cluster, credential) (
            nvke:certificate_critical_confirmed{credential=~"kubernetes-ca|client-ca|front-proxy-ca|etcd-ca|etcd-peer-ca"}
            unless on (job, namespace, tenant_cluster, node) nvke:silence_end > time()
          ) > 1

      - record: nvke:problem
        labels: {problem: CertificateInspectionUnavailable}
        expr: |
          nvke:node_not_inspected
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1
          unless on (job, namespace, tenant_cluster) nvke:cluster_relays_down

      - record: nvke:problem
        labels: {problem: ClusterSilent}
        expr: |
          (
            max by (job, namespace, tenant_cluster) (
              last_over_time(nvke_controller_summary_nodes_not_inspected[4m10s])
              unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
            )
            or
            count by (job, namespace, tenant_cluster) (
              nvke:node_not_inspected unless on (job, namespace, tenant_cluster, node) nvke:silence_end
            )
          )
          >= (
            # Silenced nodes are left out of both sides, for as long as the summary's count leaves them out.
            sum by (job, namespace, tenant_cluster) (
              max by (job, namespace, tenant_cluster) (
                last_over_time(nvke_controller_joined_nodes[4m10s])
                unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
              )
              or
              -group by (job, namespace, tenant_cluster, node) (nvke:silence_end{node!=""})
            ) > 1
          )
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1
          unless on (job, namespace, tenant_cluster) nvke:cluster_relays_down

      - record: nvke:problem
        labels: {problem: ClusterRelaysDown}
        expr: |
          nvke:cluster_relays_down
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1

      - record: nvke:problem
        labels: {problem: CertificateMissingOrInvalid}
        expr: |
          (
            # On a node that answers, an optional file can only just have gone, which the hold outlasts.
            nvke:certificate_unobserved
            or
            max by (job, namespace, tenant_cluster, node, credential) (
              last_over_time(nvke_controller_certificate_damaged[4m10s])
              unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
              unless on (job, namespace, instance, pod, tenant_cluster, node) nvke:node_left_summary
            )
          )
          unless on (job, namespace, tenant_cluster, node) nvke:node_not_inspected

      - record: nvke:problem
        labels: {problem: CertificateUnusable}
        expr: |
          max by (job, namespace, tenant_cluster, node, credential) (
            last_over_time(nvke_controller_certificate_unusable[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
            unless on (job, namespace, instance, pod, tenant_cluster, node) nvke:node_left_summary
          ) == 1

      - record: nvke:problem
        labels: {problem: NodeRoleWrong}
        expr: |
          max by (job, namespace, tenant_cluster, node) (
            last_over_time(nvke_controller_node_role_wrong[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
            unless on (job, namespace, instance, pod, tenant_cluster, node) nvke:node_left_summary
          ) == 1

      - record: nvke:problem
        labels: {problem: CertificateRestartPending}
        expr: |
          max by (job, namespace, tenant_cluster, node, credential) (
            last_over_time(nvke_controller_certificate_restart_pending[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
            unless on (job, namespace, instance, pod, tenant_cluster, node) nvke:node_left_summary
          ) == 1

      - record: nvke:problem
        labels: {problem: CertificateExpiresBeforeWindow}
        expr: |
          max by (job, namespace, tenant_cluster, node, credential) (
            last_over_time(nvke_controller_certificate_expires_before_window[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          ) == 1

      - record: nvke:problem
        labels: {problem: SummaryFull}
        expr: |
          max by (job, namespace, tenant_cluster) (
            last_over_time(nvke_controller_summary_nodes_left_out{worst="warning"}[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          ) > 0
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1
          unless on (job, namespace, tenant_cluster) nvke:cluster_relays_down

      - record: nvke:problem
        labels: {problem: SummaryFullOfCritical}
        expr: |
          max by (job, namespace, tenant_cluster) (
            (
              nvke_controller_summary_nodes_left_out{worst="critical"}
              or
              last_over_time(nvke_controller_summary_nodes_left_out{worst="critical"}[4m10s])
              unless on (job, namespace, tenant_cluster) nvke_controller_joined_nodes
            )
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          ) > 0
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1

      - record: nvke:problem
        labels: {problem: CertificateRenewalFailed}
        expr: |
          max by (job, namespace, tenant_cluster, state) (
            last_over_time(nvke_controller_renewal_state{state="failed"}[4m10s]) == 1
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )

      - record: nvke:problem
        labels: {problem: CertificateRenewalOverdue}
        expr: |
          max by (job, namespace, tenant_cluster) (
            last_over_time(nvke_controller_renewal_overdue_seconds[4m10s]) > 3600
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )
          and on (job, namespace) last_over_time(nvke_controller_renewal_automation_enabled[4m10s]) == 1

      - record: nvke:problem
        labels: {problem: CertificateRenewalStuck}
        expr: |
          max by (job, namespace, tenant_cluster) (
            last_over_time(nvke_controller_renewal_active_seconds[4m10s]) > 7200
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )

      - record: nvke:problem
        labels: {problem: KubeletServingCSRStale}
        expr: |
          max by (job, namespace, tenant_cluster) (
            last_over_time(nvke_controller_serving_csr_oldest_pending_age_seconds[4m10s]) > 900
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1

      - record: nvke:problem
        labels: {problem: KubeletServingCSRFailed}
        expr: |
          max by (job, namespace, tenant_cluster, state) (
            last_over_time(nvke_controller_serving_csr_count{state=~"failed|denied"}[4m10s]) > 0
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1

      - record: nvke:problem
        labels: {problem: KubeletServingCSRObservationUnavailable}
        expr: |
          max by (job, namespace, tenant_cluster) (
            (
              last_over_time(nvke_controller_serving_csr_observation_age_seconds[4m10s]) > 300
              or
              last_over_time(nvke_controller_serving_csr_observation_age_seconds[4m10s]) < 0
            )
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1
          unless on (job, namespace, tenant_cluster) nvke:cluster_relays_down

      - record: nvke:problem
        labels: {problem: EtcdKeyRotationFailed}
        expr: |
          max by (job, namespace, tenant_cluster, state) (
            last_over_time(nvke_controller_etcd_key_rotation_state{state="failed"}[4m10s]) == 1
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )

      - record: nvke:problem
        labels: {problem: EtcdKeyRotationStuck}
        expr: |
          max by (job, namespace, tenant_cluster) (
            last_over_time(nvke_controller_etcd_key_rotation_progress_age_seconds[4m10s]) > 7200
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )

      - record: nvke:problem
        labels: {problem: TenantKubeconfigRejected}
        expr: |
          max by (job, namespace, tenant_cluster, source) (
            last_over_time(nvke_controller_tenant_kubeconfig_unsafe[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )
          or
          # A rejection that was over between two scrapes, or on a replica of 0.1.0, names no cluster.
          (
            sum by (job, namespace, source) (increase(nvke_controller_tenant_kubeconfig_rejected_total[10m10s])) > 0
            or
            sum by (job, namespace, source) (
              last_over_time(nvke_controller_tenant_kubeconfig_rejected_total[4m10s])
              and ignoring (source) time() - last_over_time(nvke_controller_process_start_time_seconds[4m10s]) < 600
            ) > 0
          )
          unless on (job, namespace, source) last_over_time(nvke_controller_tenant_kubeconfig_unsafe[15m10s])

      - record: nvke:problem
        labels: {problem: TenantKubeconfigMalformed}
        expr: |
          max by (job, namespace, tenant_cluster, source) (
            (
              nvke_controller_tenant_kubeconfig_malformed
              or
              last_over_time(nvke_controller_tenant_kubeconfig_malformed[4m10s])
              unless on (job, namespace, tenant_cluster) nvke_controller_joined_nodes
            )
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          )

      - record: nvke:problem
        labels: {problem: ClusterCertificateExpiring}
        expr: |
          min by (job, namespace, tenant_cluster, kind) (
            last_over_time(nvke_controller_cluster_certificate_warning_timestamp_seconds[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          ) < time()

      - record: nvke:problem
        labels: {problem: ClusterCertificateExpiryImminent}
        expr: |
          min by (job, namespace, tenant_cluster, kind) (
            last_over_time(nvke_controller_cluster_certificate_critical_timestamp_seconds[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          ) < time()

      - record: nvke:problem
        labels: {problem: ClusterCertificatesUnavailable}
        expr: |
          min by (job, namespace, tenant_cluster) (
            last_over_time(nvke_controller_cluster_certificates_available[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          ) == 0
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1
          unless on (job, namespace, tenant_cluster) nvke:cluster_relays_down

      - record: nvke:problem
        labels: {problem: IdentityExpiring}
        expr: |
          min by (job, namespace, identity) (last_over_time(nvke_controller_identity_not_after_timestamp_seconds[4m10s])) - time() < 14 * 86400
          or
          min by (job, namespace, tenant_cluster) (
            (
              nvke_controller_agent_identity_not_after_timestamp_seconds
              or
              last_over_time(nvke_controller_agent_identity_not_after_timestamp_seconds[4m10s])
              unless on (job, namespace, tenant_cluster) nvke_controller_joined_nodes
            )
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          ) - time() < 14 * 86400

      - record: nvke:problem
        labels: {problem: ClusterHasNoNodes}
        expr: |
          max by (job, namespace, tenant_cluster) (
            last_over_time(nvke_controller_joined_nodes[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          ) == 0
          and on (job, namespace) last_over_time(nvke_controller_credential_monitoring_enabled[4m10s]) == 1

      - record: nvke:problem
        labels: {problem: DiscoveryNodesLeftOut}
        expr: |
          max by (job, namespace, tenant_cluster, reason) (
            last_over_time(nvke_controller_discovery_nodes_left_out[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          ) > 0

      - record: nvke:problem
        labels: {problem: DiscoveryFailed}
        expr: |
          max by (job, namespace, tenant_cluster) (
            last_over_time(nvke_controller_discovery_failed[4m10s])
            unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
          ) == 1
          unless on (job, namespace, tenant_cluster) nvke:cluster_relays_down

      # Each problem that is not silenced, with its cluster's labels if it has any. After an edit or during a
      # hand-over a cluster can have two sets, of which topk keeps one. The chart fills in group_left.
      - record: nvke:problem_to_raise
        expr: |
          (
            nvke:problem
            * on (job, namespace, tenant_cluster) group_left (cluster_labels, label_team, label_env)
            topk by (job, namespace, tenant_cluster) (
              1,
              (
                nvke_controller_cluster_labels
                or
                last_over_time(nvke_controller_cluster_labels[4m10s])
                unless on (job, namespace, tenant_cluster) nvke_controller_joined_nodes
              )
              unless on (job, namespace, instance, pod, tenant_cluster) nvke:replica_outdated
            )
            or on (job, namespace, tenant_cluster)
            nvke:problem
          )
          unless on (job, namespace, tenant_cluster) nvke:silence_end{node=""} > time()
          unless on (job, namespace, tenant_cluster, node) nvke:silence_end > time()

      # These three come before the nodes' own alerts, and so reach Alertmanager in time to inhibit them.
      - alert: NVKECertificateAuthorityExpiryImminent
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateAuthorityExpiryImminent"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'The CA {{ $labels.credential }} of {{ $labels.tenant_cluster }} has {{ $value | humanizeDuration }} left'
          description: 'The same CA has expired or is about to on several nodes, which takes down the whole cluster.'
          response: 'Rotate it now. `notafter status {{ $labels.tenant_cluster }}` names the nodes.'
          runbook: docs/runbook.md#nvkecertificateauthorityexpiryimminent
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificateauthorityexpiryimminent

      - alert: NVKECertificateAuthorityExpiring
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateAuthorityExpiring"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The CA {{ $labels.credential }} of {{ $labels.tenant_cluster }} has {{ $value | humanizeDuration }} left'
          description: 'The same CA is inside its warning window on several nodes. Everything that it signed stops working when it expires.'
          response: 'Plan its rotation now. `notafter status {{ $labels.tenant_cluster }}` names the nodes.'
          runbook: docs/runbook.md#nvkecertificateauthorityexpiring
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificateauthorityexpiring

      # Its hold is shorter than the nodes' own, since they are not all lost at one moment.
      - alert: NVKEClusterSilent
        expr: max without (problem) (nvke:problem_to_raise{problem="ClusterSilent"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'None of the {{ $value }} nodes of {{ $labels.tenant_cluster }} can be inspected'
          description: 'No node of the cluster can be inspected. That is usually one cause: the route, the agents'' DaemonSet or their identity.'
          response: '`notafter status {{ $labels.tenant_cluster }}` gives the cause.'
          runbook: docs/runbook.md#nvkeclustersilent
          runbook_url: https://example.com/notafter/runbook.md#nvkeclustersilent

      - alert: NVKECertificateExpiring
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateExpiring"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} has {{ $value | humanizeDuration }} left'
          description: 'The certificate is inside its warning window, and nothing replaces it by itself. What uses it stops working when it expires.'
          response: 'Renew it: `notafter status {{ $labels.tenant_cluster }}` gives the step for this credential.'
          runbook: docs/runbook.md#nvkecertificateexpiring
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificateexpiring

      - alert: NVKEKubeletCertificateExpiring
        expr: max without (problem) (nvke:problem_to_raise{problem="KubeletCertificateExpiring"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} has {{ $value | humanizeDuration }} left and has not rotated'
          description: 'A healthy kubelet would have replaced this certificate by now. Without it the node goes NotReady, or stops serving logs and exec.'
          response: 'Read the kubelet''s log, and look for a pending or denied CSR.'
          runbook: docs/runbook.md#nvkekubeletcertificateexpiring
          runbook_url: https://example.com/notafter/runbook.md#nvkekubeletcertificateexpiring

      - alert: NVKECertificateExpiryImminent
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateExpiryImminent"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} has {{ $value | humanizeDuration }} left'
          description: 'The certificate has expired or is about to, which takes down the component that uses it.'
          response: 'Renew it now. If it has already expired, see the runbook on --rescue.'
          runbook: docs/runbook.md#nvkecertificateexpiryimminent
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificateexpiryimminent

      - alert: NVKECertificateUnconfirmedNearExpiry
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateUnconfirmedNearExpiry"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} has {{ $value | humanizeDuration }} left by its last known date, and cannot be seen'
          description: 'The last date known for this certificate is critical, and no fresh inspection shows that it was renewed.'
          response: 'Treat it as expiring. Run `sudo notafter check` on the node, and bring its agent back.'
          runbook: docs/runbook.md#nvkecertificateunconfirmednearexpiry
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificateunconfirmednearexpiry

      - alert: NVKECertificateInspectionUnavailable
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateInspectionUnavailable"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.tenant_cluster }}/{{ $labels.node }} cannot be inspected'
          description: 'The latest inspection of the node failed or is too old, so a change to its certificates would go unnoticed.'
          response: '`notafter node show {{ $labels.tenant_cluster }}/{{ $labels.node }}` gives the cause.'
          runbook: docs/runbook.md#nvkecertificateinspectionunavailable
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificateinspectionunavailable

      - alert: NVKEClusterRelaysDown
        expr: max without (problem) (nvke:problem_to_raise{problem="ClusterRelaysDown"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'No relay of {{ $labels.tenant_cluster }} is connected'
          description: 'The cluster is reached through relays, and none of them is connected. Neither its nodes nor its API server can be seen.'
          response: 'Read the log of an agent there that runs with --relay.'
          runbook: docs/runbook.md#nvkeclusterrelaysdown
          runbook_url: https://example.com/notafter/runbook.md#nvkeclusterrelaysdown

      - alert: NVKECertificateMissingOrInvalid
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateMissingOrInvalid"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} is missing or invalid'
          description: 'The node answers, but a certificate that it needs is absent, or a file is damaged.'
          response: 'Run `sudo notafter check` on the node for the path and the cause.'
          runbook: docs/runbook.md#nvkecertificatemissingorinvalid
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificatemissingorinvalid

      - alert: NVKECertificateUnusable
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateUnusable"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} does not work with its key, its CA or the clock'
          description: 'The certificate can be read and does not work. Its program has failed, or will at its next restart.'
          response: '`notafter node show {{ $labels.tenant_cluster }}/{{ $labels.node }}` gives the file, the cause and the next step.'
          runbook: docs/runbook.md#nvkecertificateunusable
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificateunusable

      - alert: NVKECertificateExpiresBeforeWindow
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateExpiresBeforeWindow"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} will expire before the next maintenance window'
          description: 'The cluster is renewed on a schedule, and no window opens in time for this certificate.'
          response: 'Renew it now, as `notafter status {{ $labels.tenant_cluster }}` says, or add a window.'
          runbook: docs/runbook.md#nvkecertificateexpiresbeforewindow
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificateexpiresbeforewindow

      - alert: NVKENodeRoleWrong
        expr: max without (problem) (nvke:problem_to_raise{problem="NodeRoleWrong"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.tenant_cluster }}/{{ $labels.node }} is registered with the wrong role'
          description: 'The node runs a control plane or etcd and is registered as something less, so renewal passes it over.'
          response: '`notafter node show {{ $labels.tenant_cluster }}/{{ $labels.node }}` gives the right one.'
          runbook: docs/runbook.md#nvkenoderolewrong
          runbook_url: https://example.com/notafter/runbook.md#nvkenoderolewrong

      - alert: NVKECertificateRestartPending
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateRestartPending"})
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} was renewed, but its process still runs on the old certificate'
          description: 'A program still uses a certificate that was replaced on disk, and fails when the old one expires.'
          response: 'Restart that component on the node.'
          runbook: docs/runbook.md#nvkecertificaterestartpending
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificaterestartpending

      - alert: NVKESummaryFull
        expr: max without (problem) (nvke:problem_to_raise{problem="SummaryFull"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} more nodes of {{ $labels.tenant_cluster }} have a problem'
          description: 'More nodes are in trouble than the summary scrape lists. These have no alerts of their own.'
          response: '`notafter status {{ $labels.tenant_cluster }}` lists them all.'
          runbook: docs/runbook.md#nvkesummaryfull
          runbook_url: https://example.com/notafter/runbook.md#nvkesummaryfull

      - alert: NVKESummaryFullOfCritical
        expr: max without (problem) (nvke:problem_to_raise{problem="SummaryFullOfCritical"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value }} more nodes of {{ $labels.tenant_cluster }} have a certificate that is about to expire'
          description: 'More nodes are in trouble than the summary scrape lists. These have a critical date, and no alerts of their own.'
          response: '`notafter status {{ $labels.tenant_cluster }}` lists them all.'
          runbook: docs/runbook.md#nvkesummaryfullofcritical
          runbook_url: https://example.com/notafter/runbook.md#nvkesummaryfullofcritical

      - alert: NVKECertificateRenewalFailed
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateRenewalFailed"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'Renewal of {{ $labels.tenant_cluster }} failed'
          description: 'The cluster''s latest renewal failed, so some of its certificates may not have been replaced.'
          response: 'Run `notafter maintenance show {{ $labels.tenant_cluster }}`. This alert does not prove that the agent has stopped.'
          runbook: docs/runbook.md#nvkecertificaterenewalfailed
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificaterenewalfailed

      - alert: NVKECertificateRenewalOverdue
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateRenewalOverdue"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Renewal of {{ $labels.tenant_cluster }} is {{ $value | humanizeDuration }} overdue'
          description: 'A scheduled renewal has not started, over an hour after it was due.'
          response: 'Run `notafter maintenance show {{ $labels.tenant_cluster }}` and look for a held lock or failed cycles.'
          runbook: docs/runbook.md#nvkecertificaterenewaloverdue
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificaterenewaloverdue

      - alert: NVKECertificateRenewalStuck
        expr: max without (problem) (nvke:problem_to_raise{problem="CertificateRenewalStuck"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Renewal of {{ $labels.tenant_cluster }} has run for {{ $value | humanizeDuration }}'
          description: 'A renewal began over two hours ago and has not ended. It holds the cluster''s lock.'
          response: 'Run `notafter maintenance show {{ $labels.tenant_cluster }}`, and read the log of that step''s agent.'
          runbook: docs/runbook.md#nvkecertificaterenewalstuck
          runbook_url: https://example.com/notafter/runbook.md#nvkecertificaterenewalstuck

      - alert: NVKEKubeletServingCSRStale
        expr: max without (problem) (nvke:problem_to_raise{problem="KubeletServingCSRStale"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A kubelet-serving CSR in {{ $labels.tenant_cluster }} has been pending for {{ $value | humanizeDuration }}'
          description: 'A kubelet has waited over 15 minutes for a serving certificate. Without one, logs, exec and metrics fail on its node.'
          response: '`notafter status {{ $labels.tenant_cluster }}` says why. If the cluster has no approver, `notafter cluster set {{ $labels.tenant_cluster }} --csr approve` turns ours on.'
          runbook: docs/runbook.md#nvkekubeletservingcsrstale
          runbook_url: https://example.com/notafter/runbook.md#nvkekubeletservingcsrstale

      - alert: NVKEKubeletServingCSRFailed
        expr: max without (problem) (nvke:problem_to_raise{problem="KubeletServingCSRFailed"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.tenant_cluster }} has {{ $labels.state }} kubelet-serving CSRs'
          description: 'A kubelet asked for a serving certificate, and its request was denied or could not be signed.'
          response: 'Read each CSR''s condition, correct the cause, and delete the CSR.'
          runbook: docs/runbook.md#nvkekubeletservingcsrfailed
          runbook_url: https://example.com/notafter/runbook.md#nvkekubeletservingcsrfailed

      - alert: NVKEKubeletServingCSRObservationUnavailable
        expr: max without (problem) (nvke:problem_to_raise{problem="KubeletServingCSRObservationUnavailable"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The CSRs of {{ $labels.tenant_cluster }} cannot be seen'
          description: 'The cluster''s CSRs have not been read for five minutes, so a stuck one would go unnoticed.'
          response: '`notafter status {{ $labels.tenant_cluster }}` gives the cause.'
          runbook: docs/runbook.md#nvkekubeletservingcsrobservationunavailable
          runbook_url: https://example.com/notafter/runbook.md#nvkekubeletservingcsrobservationunavailable

      - alert: NVKEEtcdKeyRotationFailed
        expr: max without (problem) (nvke:problem_to_raise{problem="EtcdKeyRotationFailed"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'The etcd key rotation of {{ $labels.tenant_cluster }} failed'
          description: 'The latest rotation of the encryption key was reported as failed, and holds the cluster''s lock.'
          response: 'Resume it with the tooling that runs it. This alert does not prove that it has stopped.'
          runbook: docs/runbook.md#nvkeetcdkeyrotationfailed
          runbook_url: https://example.com/notafter/runbook.md#nvkeetcdkeyrotationfailed

      - alert: NVKEEtcdKeyRotationStuck
        expr: max without (problem) (nvke:problem_to_raise{problem="EtcdKeyRotationStuck"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The etcd key rotation of {{ $labels.tenant_cluster }} has made no progress for {{ $value | humanizeDuration }}'
          description: 'A running rotation of the encryption key has stayed in one phase for over two hours.'
          response: 'Check the tooling that runs it.'
          runbook: docs/runbook.md#nvkeetcdkeyrotationstuck
          runbook_url: https://example.com/notafter/runbook.md#nvkeetcdkeyrotationstuck

      - alert: NVKECredentialMetricsCollectionFailed
        expr: |
          max by (job, namespace) (last_over_time(nvke_controller_credential_metrics_collection_success[4m10s])) == 0
          or on (job, namespace)
          label_replace(
            min by (job, namespace) (last_over_time(nvke_controller_credential_metrics_collection_success[4m10s])) == 0,
            "replicas", "some", "", ""
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A controller cannot reach its database, and serves its last known state'
          description: 'A replica cannot read from PostgreSQL or cannot write to it, so it stores nothing that it learns.'
          response: 'Read the controller''s log, and check PostgreSQL.'
          runbook: docs/runbook.md#nvkecredentialmetricscollectionfailed
          runbook_url: https://example.com/notafter/runbook.md#nvkecredentialmetricscollectionfailed

      # An invalid event is its sender's mistake, which the sender is told of.
      - alert: NVKECredentialAuditWriteFailed
        expr: |
          sum by (job, namespace, result) (increase(nvke_controller_credential_audit_writes_total{result!~"stored|invalid_event"}[10m10s])) > 0
          or
          sum by (job, namespace, result) (
            last_over_time(nvke_controller_credential_audit_writes_total{result!~"stored|invalid_event"}[4m10s])
            and ignoring (result) time() - last_over_time(nvke_controller_process_start_time_seconds[4m10s]) < 600
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: 'Ledger events were not stored: {{ $labels.result }}'
          description: 'In the last ten minutes, an event that belongs in the ledger was not stored.'
          response: 'Read the controller''s log, and run `notafter audit verify`.'
          runbook: docs/runbook.md#nvkecredentialauditwritefailed
          runbook_url: https://example.com/notafter/runbook.md#nvkecredentialauditwritefailed

      - alert: NVKETenantKubeconfigRejected
        expr: max without (problem) (nvke:problem_to_raise{problem="TenantKubeconfigRejected"})
        labels:
          severity: critical
        annotations:
          summary: 'The kubeconfig of {{ or $labels.tenant_cluster "a tenant" }} from a {{ $labels.source }} was rejected as unsafe'
          description: 'A tenant''s kubeconfig has a field that could run a program, read a file or redirect a connection. Nothing in it was used.'
          response: 'The controller''s log names the cluster and the field. Find out who wrote it before you replace it.'
          runbook: docs/runbook.md#nvketenantkubeconfigrejected
          runbook_url: https://example.com/notafter/runbook.md#nvketenantkubeconfigrejected

      - alert: NVKETenantKubeconfigMalformed
        expr: max without (problem) (nvke:problem_to_raise{problem="TenantKubeconfigMalformed"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The kubeconfig of {{ $labels.tenant_cluster }} from a {{ $labels.source }} has a mistake, and cannot be used'
          description: 'The kubeconfig cannot be used, so nothing inside its cluster can be seen.'
          response: '`notafter status {{ $labels.tenant_cluster }}` names the field.'
          runbook: docs/runbook.md#nvketenantkubeconfigmalformed
          runbook_url: https://example.com/notafter/runbook.md#nvketenantkubeconfigmalformed

      - alert: NVKEClusterCertificateExpiring
        expr: max without (problem) (nvke:problem_to_raise{problem="ClusterCertificateExpiring"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A certificate of the kind {{ $labels.kind }} in {{ $labels.tenant_cluster }} is expiring, or does not work'
          description: 'A certificate that an object inside the cluster holds is in its warning window, or is broken.'
          response: '`notafter status {{ $labels.tenant_cluster }}` names the object, and says what breaks.'
          runbook: docs/runbook.md#nvkeclustercertificateexpiring
          runbook_url: https://example.com/notafter/runbook.md#nvkeclustercertificateexpiring

      - alert: NVKEClusterCertificateExpiryImminent
        expr: max without (problem) (nvke:problem_to_raise{problem="ClusterCertificateExpiryImminent"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'A certificate of the kind {{ $labels.kind }} in {{ $labels.tenant_cluster }} is making requests fail, or is about to'
          description: 'A certificate without which the API server refuses requests is broken, or is about to expire.'
          response: 'Renew it now. `notafter status {{ $labels.tenant_cluster }}` names the object.'
          runbook: docs/runbook.md#nvkeclustercertificateexpiryimminent
          runbook_url: https://example.com/notafter/runbook.md#nvkeclustercertificateexpiryimminent

      - alert: NVKEClusterCertificatesUnavailable
        expr: max without (problem) (nvke:problem_to_raise{problem="ClusterCertificatesUnavailable"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The certificates inside {{ $labels.tenant_cluster }} cannot all be read'
          description: 'A read inside the cluster fails. Its known problems stay, and new ones cannot be seen.'
          response: '`notafter status {{ $labels.tenant_cluster }}` gives the cause.'
          runbook: docs/runbook.md#nvkeclustercertificatesunavailable
          runbook_url: https://example.com/notafter/runbook.md#nvkeclustercertificatesunavailable

      - alert: NVKEIdentityExpiring
        expr: max without (problem) (nvke:problem_to_raise{problem="IdentityExpiring"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'notafter''s own {{ or $labels.identity "agent" }} identity{{ with $labels.tenant_cluster }} in {{ . }}{{ end }} has {{ $value | humanizeDuration }} left'
          description: 'One of notafter''s own certificates is about to expire, after which nodes cannot be inspected.'
          response: 'Issue a new one with `notafter pki issue`. It is picked up with no restart.'
          runbook: docs/runbook.md#nvkeidentityexpiring
          runbook_url: https://example.com/notafter/runbook.md#nvkeidentityexpiring

      - alert: NVKEClustersNotExported
        expr: |
          # A replica that is cut off still counts the clusters that have been removed since.
          (
            max by (job, namespace) (
              last_over_time(nvke_controller_tenant_clusters[4m10s])
              and on (job, namespace, instance, pod)
              last_over_time(nvke_controller_credential_metrics_collection_success[4m10s]) == 1
            )
            or
            max by (job, namespace) (last_over_time(nvke_controller_tenant_clusters[4m10s]))
          )
          - (
            count by (job, namespace) (
              group by (job, namespace, tenant_cluster) (last_over_time(nvke_controller_renewal_state[4m10s]))
            )
            or
            0 * max by (job, namespace) (last_over_time(nvke_controller_tenant_clusters[4m10s]))
          ) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} clusters are in the database but are not being scraped'
          description: 'Prometheus sees fewer clusters than the database holds, so the others can raise no alert.'
          response: 'Check that Prometheus scrapes every replica, and not the Service.'
          runbook: docs/runbook.md#nvkeclustersnotexported
          runbook_url: https://example.com/notafter/runbook.md#nvkeclustersnotexported

      - alert: NVKEControllerDown
        expr: |
          # An installation is missed for a day. After that, only the absence of all can be told.
          (
            group by (job, namespace) (last_over_time(nvke_controller_credential_metrics_collection_success[1d10s]))
            unless on (job, namespace) nvke_controller_credential_metrics_collection_success
          )
          or
          absent_over_time(nvke_controller_credential_metrics_collection_success[1d10s])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'No notafter controller is being scraped, so no certificate is being watched'
          description: 'No replica of this installation is being scraped, so none of its other alerts can fire.'
          response: 'Check the controller''s pods, its database, and Prometheus''s targets.'
          runbook: docs/runbook.md#nvkecontrollerdown
          runbook_url: https://example.com/notafter/runbook.md#nvkecontrollerdown

      - alert: NVKEClusterHasNoNodes
        expr: max without (problem) (nvke:problem_to_raise{problem="ClusterHasNoNodes"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.tenant_cluster }} has no joined nodes, so none of its certificates is watched'
          description: 'The cluster is registered, but has no joined node to inspect.'
          response: 'Add its nodes, or remove the cluster.'
          runbook: docs/runbook.md#nvkeclusterhasnonodes
          runbook_url: https://example.com/notafter/runbook.md#nvkeclusterhasnonodes

      - alert: NVKEDiscoveryNodesLeftOut
        expr: max without (problem) (nvke:problem_to_raise{problem="DiscoveryNodesLeftOut"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} nodes of {{ $labels.tenant_cluster }} are not watched: {{ $labels.reason }}'
          description: 'Discovery found Nodes that it may not register, so their certificates are not watched.'
          response: 'If they are real, change the limit that `notafter status {{ $labels.tenant_cluster }}` names.'
          runbook: docs/runbook.md#nvkediscoverynodesleftout
          runbook_url: https://example.com/notafter/runbook.md#nvkediscoverynodesleftout

      - alert: NVKEDiscoveryFailed
        expr: max without (problem) (nvke:problem_to_raise{problem="DiscoveryFailed"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The Nodes of {{ $labels.tenant_cluster }} cannot be listed, so new ones are not watched'
          description: 'The cluster''s Nodes cannot be listed. Known nodes are still inspected, and new ones are not.'
          response: '`notafter status {{ $labels.tenant_cluster }}` gives the cause.'
          runbook: docs/runbook.md#nvkediscoveryfailed
          runbook_url: https://example.com/notafter/runbook.md#nvkediscoveryfailed

      - alert: NVKEManagementWatchFailing
        expr: |
          sum by (job, namespace, name) (increase(nvke_controller_watch_errors_total{name=~"cluster_discovery|audit_logs"}[4m10s])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.name }} cannot see the management cluster'
          description: 'A watch of the management cluster keeps failing, so new clusters or crashed API servers go unnoticed.'
          response: 'The controller''s log gives the cause, in a line that says a watch failed.'
          runbook: docs/runbook.md#nvkemanagementwatchfailing
          runbook_url: https://example.com/notafter/runbook.md#nvkemanagementwatchfailing

      - alert: NVKEAuditLogSnapshotFailed
        expr: |
          max by (job, namespace) (max_over_time(nvke_controller_audit_log_snapshots_failed[4m10s])) > 0
          or
          sum by (job, namespace) (increase(nvke_controller_audit_log_snapshot_errors_total[4m10s])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A snapshot of a hosted API server''s audit logs failed'
          description: 'A snapshot cannot be created, reports an error, or is not ready after an hour. The logs are still on their claim.'
          response: 'Run `kubectl get alpc` and `kubectl get events -A --field-selector reason=AuditLogSnapshotFailed`.'
          runbook: docs/runbook.md#nvkeauditlogsnapshotfailed
          runbook_url: https://example.com/notafter/runbook.md#nvkeauditlogsnapshotfailed

      - alert: NVKEAuditLogPodWithoutClaim
        expr: |
          max by (job, namespace) (max_over_time(nvke_controller_audit_log_pods_without_claim[4m10s])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} hosted API server pods would lose their audit logs with the pod'
          description: 'A hosted API server writes its audit log to a volume that goes with its pod.'
          response: 'The runbook has a command that lists them. Correct what `kubectl get alpc` names, and replace them.'
          runbook: docs/runbook.md#nvkeauditlogpodwithoutclaim
          runbook_url: https://example.com/notafter/runbook.md#nvkeauditlogpodwithoutclaim

      - alert: NVKEChangePending
        expr: |
          max by (job, namespace, kind) (max_over_time(nvke_controller_change_oldest_pending_age_seconds[4m10s])) > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A change to a {{ $labels.kind }} has waited {{ $value | humanizeDuration }} for its controller'
          description: 'The controller of this kind has not acted on a change for over 15 minutes.'
          response: 'Check that kind''s controller.'
          runbook: docs/runbook.md#nvkechangepending
          runbook_url: https://example.com/notafter/runbook.md#nvkechangepending

      - alert: NVKEChangeWatchDown
        expr: |
          max by (job, namespace, kind) (last_over_time(nvke_controller_change_watch_up[4m10s])) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Changes to {{ $labels.kind }} are not being measured'
          description: 'No replica watches this kind, so a slow controller would go unnoticed.'
          response: 'The leader''s log gives the cause, in a line that starts with latency.watch.'
          runbook: docs/runbook.md#nvkechangewatchdown
          runbook_url: https://example.com/notafter/runbook.md#nvkechangewatchdown

      - alert: NVKEWatchdog
        expr: |
          vector(1)
        labels:
          severity: none
        annotations:
          summary: 'notafter''s alerts are being evaluated and delivered'
          description: 'This alert always fires. If it stops arriving, no other alert can arrive either.'
          response: 'Route it to a dead man''s switch, and to no person.'
          runbook: docs/runbook.md#nvkewatchdog
          runbook_url: https://example.com/notafter/runbook.md#nvkewatchdog
