# Every expression aggregates down to the labels that name the problem, so one problem makes one
# alert, whichever replica exports it and whatever target labels Prometheus adds.
#
# Every series is read through last_over_time(...[4m]). That bridges a restart or hand-over of two
# minutes at a scrape interval of one, and is shorter than any hold. A gauge that only the leader
# fills is read through max_over_time, since a new leader exports 0 until it has listed.
#
# A counter can rise before a new process is first scraped, where increase() would miss it. So any
# count in a process under ten minutes old is a rise too.
groups:
  - name: nvke-credential-lifecycle
    rules:
      - alert: NVKECertificateExpiring
        expr: |
          min by (tenant_cluster, node, credential) (
            last_over_time(nvke_controller_certificate_not_after_timestamp_seconds{credential!~"kubelet-client|kubelet-serving"}[4m])
          ) - time()
            < on () group_left () max(last_over_time(nvke_controller_certificate_warning_window_seconds[4m]))
          and on (tenant_cluster, node, credential) last_over_time(nvke_controller_certificate_observation_available[4m]) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} has {{ $value | humanizeDuration }} left'
          response: 'Renew it: `notafter status {{ $labels.tenant_cluster }}` gives the step for this credential.'
          runbook: docs/runbook.md#nvkecertificateexpiring

      - alert: NVKEKubeletCertificateExpiring
        expr: |
          min by (tenant_cluster, node, credential) (
            last_over_time(nvke_controller_certificate_not_after_timestamp_seconds{credential=~"kubelet-client|kubelet-serving"}[4m])
          ) - time() < 7 * 86400
          and on (tenant_cluster, node, credential) last_over_time(nvke_controller_certificate_observation_available[4m]) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} has {{ $value | humanizeDuration }} left and has not rotated'
          response: 'Read the kubelet''s log, and look for a pending or denied CSR.'
          runbook: docs/runbook.md#nvkekubeletcertificateexpiring

      - alert: NVKECertificateExpiryImminent
        expr: |
          (
            min by (tenant_cluster, node, credential) (
              last_over_time(nvke_controller_certificate_not_after_timestamp_seconds{credential=~"kubelet-client|kubelet-serving"}[4m])
            ) - time() < 86400
            or
            min by (tenant_cluster, node, credential) (
              last_over_time(nvke_controller_certificate_not_after_timestamp_seconds{credential!~"kubelet-client|kubelet-serving|kubelet-self-signed"}[4m])
            ) - time() < 7 * 86400
          )
          # When the observation goes stale, this lasts until the next rule's hold is over.
          and on (tenant_cluster, node, credential) max_over_time(nvke_controller_certificate_observation_available[6m]) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} has {{ $value | humanizeDuration }} left'
          response: 'Renew it now. If it has already expired, see the runbook on --rescue.'
          runbook: docs/runbook.md#nvkecertificateexpiryimminent

      - alert: NVKECertificateUnconfirmedNearExpiry
        expr: |
          (
            min by (tenant_cluster, node, credential) (
              last_over_time(nvke_controller_certificate_not_after_timestamp_seconds{credential=~"kubelet-client|kubelet-serving"}[4m])
            ) - time() < 86400
            or
            min by (tenant_cluster, node, credential) (
              last_over_time(nvke_controller_certificate_not_after_timestamp_seconds{credential!~"kubelet-client|kubelet-serving|kubelet-self-signed"}[4m])
            ) - time() < 7 * 86400
          )
          unless on (tenant_cluster, node, credential) last_over_time(nvke_controller_certificate_observation_available[4m]) == 1
          and on () last_over_time(nvke_controller_credential_monitoring_enabled[4m]) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} has {{ $value | humanizeDuration }} left by its last known date, and cannot be seen'
          response: 'Treat it as expiring. Run `sudo notafter check` on the node, and bring its agent back.'
          runbook: docs/runbook.md#nvkecertificateunconfirmednearexpiry

      - alert: NVKECertificateInspectionUnavailable
        expr: |
          min by (tenant_cluster, node) (last_over_time(nvke_controller_certificate_inspection_available[4m])) == 0
          and on () last_over_time(nvke_controller_credential_monitoring_enabled[4m]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.tenant_cluster }}/{{ $labels.node }} cannot be inspected'
          response: '`notafter node show {{ $labels.tenant_cluster }}/{{ $labels.node }}` gives the cause.'
          runbook: docs/runbook.md#nvkecertificateinspectionunavailable

      - alert: NVKECertificateMissingOrInvalid
        expr: |
          min by (tenant_cluster, node, credential) (
            last_over_time(nvke_controller_certificate_observation_available[4m])
          ) == 0
          and on (tenant_cluster, node, credential) last_over_time(nvke_controller_certificate_required[4m]) == 1
          and on (tenant_cluster, node) last_over_time(nvke_controller_certificate_inspection_available[4m]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} is missing or invalid'
          response: 'Run `sudo notafter check` on the node for the path and the cause.'
          runbook: docs/runbook.md#nvkecertificatemissingorinvalid

      - alert: NVKECertificateRestartPending
        expr: |
          max by (tenant_cluster, node, credential) (last_over_time(nvke_controller_certificate_restart_pending[4m])) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.credential }} on {{ $labels.tenant_cluster }}/{{ $labels.node }} was renewed, but its process still runs on the old certificate'
          response: 'Restart that component on the node.'
          runbook: docs/runbook.md#nvkecertificaterestartpending

      - alert: NVKECertificateRenewalFailed
        expr: |
          max by (tenant_cluster) (last_over_time(nvke_controller_renewal_state{state="failed"}[4m])) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'Renewal of {{ $labels.tenant_cluster }} failed'
          response: 'Run `notafter maintenance show {{ $labels.tenant_cluster }}`. This alert does not prove that the agent has stopped.'
          runbook: docs/runbook.md#nvkecertificaterenewalfailed

      - alert: NVKECertificateRenewalOverdue
        expr: |
          max by (tenant_cluster) (last_over_time(nvke_controller_renewal_overdue_seconds[4m])) > 3600
          and on () last_over_time(nvke_controller_renewal_automation_enabled[4m]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Renewal of {{ $labels.tenant_cluster }} is {{ $value | humanizeDuration }} overdue'
          response: 'Run `notafter maintenance show {{ $labels.tenant_cluster }}` and look for a held lock or failed cycles.'
          runbook: docs/runbook.md#nvkecertificaterenewaloverdue

      - alert: NVKECertificateRenewalStuck
        expr: |
          max by (tenant_cluster) (last_over_time(nvke_controller_renewal_active_seconds[4m])) > 7200
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Renewal of {{ $labels.tenant_cluster }} has run for {{ $value | humanizeDuration }}'
          response: 'Run `notafter maintenance show {{ $labels.tenant_cluster }}`, and read the log of that step''s agent.'
          runbook: docs/runbook.md#nvkecertificaterenewalstuck

      - alert: NVKEKubeletServingCSRStale
        expr: |
          max by (tenant_cluster) (last_over_time(nvke_controller_serving_csr_oldest_pending_age_seconds[4m])) > 900
          and on () last_over_time(nvke_controller_credential_monitoring_enabled[4m]) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A kubelet-serving CSR in {{ $labels.tenant_cluster }} has been pending for {{ $value | humanizeDuration }}'
          response: 'Check the cluster''s CSR approver and signer.'
          runbook: docs/runbook.md#nvkekubeletservingcsrstale

      - alert: NVKEKubeletServingCSRFailed
        expr: |
          max by (tenant_cluster) (last_over_time(nvke_controller_serving_csr_count{state=~"failed|denied"}[4m])) > 0
          and on () last_over_time(nvke_controller_credential_monitoring_enabled[4m]) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.tenant_cluster }} has failed or denied kubelet-serving CSRs'
          response: 'Read each CSR''s condition, correct the cause, and delete the CSR.'
          runbook: docs/runbook.md#nvkekubeletservingcsrfailed

      - alert: NVKEKubeletServingCSRObservationUnavailable
        expr: |
          (
            max by (tenant_cluster) (last_over_time(nvke_controller_serving_csr_observation_age_seconds[4m])) > 300
            or
            min by (tenant_cluster) (last_over_time(nvke_controller_serving_csr_observation_age_seconds[4m])) < 0
          )
          and on () last_over_time(nvke_controller_credential_monitoring_enabled[4m]) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The CSRs of {{ $labels.tenant_cluster }} cannot be seen'
          response: '`notafter status {{ $labels.tenant_cluster }}` gives the cause.'
          runbook: docs/runbook.md#nvkekubeletservingcsrobservationunavailable

      - alert: NVKEEtcdKeyRotationFailed
        expr: |
          max by (tenant_cluster) (last_over_time(nvke_controller_etcd_key_rotation_state{state="failed"}[4m])) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'The etcd key rotation of {{ $labels.tenant_cluster }} failed'
          response: 'Resume it with the tooling that runs it. This alert does not prove that it has stopped.'
          runbook: docs/runbook.md#nvkeetcdkeyrotationfailed

      - alert: NVKEEtcdKeyRotationStuck
        expr: |
          max by (tenant_cluster) (last_over_time(nvke_controller_etcd_key_rotation_progress_age_seconds[4m])) > 7200
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The etcd key rotation of {{ $labels.tenant_cluster }} has made no progress for {{ $value | humanizeDuration }}'
          response: 'Check the tooling that runs it.'
          runbook: docs/runbook.md#nvkeetcdkeyrotationstuck

      - alert: NVKECredentialMetricsCollectionFailed
        expr: |
          min(last_over_time(nvke_controller_credential_metrics_collection_success[4m])) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A controller cannot reach its database, and serves its last known state'
          response: 'Read the controller''s log, and check PostgreSQL.'
          runbook: docs/runbook.md#nvkecredentialmetricscollectionfailed

      - alert: NVKECredentialAuditWriteFailed
        expr: |
          sum by (result) (increase(nvke_controller_credential_audit_writes_total{result!="stored"}[10m])) > 0
          or
          sum by (result) (
            last_over_time(nvke_controller_credential_audit_writes_total{result!="stored"}[4m])
            and ignoring (result) time() - last_over_time(nvke_controller_process_start_time_seconds[4m]) < 600
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: 'Ledger events were not stored: {{ $labels.result }}'
          response: 'Read the controller''s log, and run `notafter audit verify`.'
          runbook: docs/runbook.md#nvkecredentialauditwritefailed

      - alert: NVKETenantKubeconfigRejected
        expr: |
          sum by (source) (increase(nvke_controller_tenant_kubeconfig_rejected_total[10m])) > 0
          or
          sum by (source) (
            last_over_time(nvke_controller_tenant_kubeconfig_rejected_total[4m])
            and ignoring (source) time() - last_over_time(nvke_controller_process_start_time_seconds[4m]) < 600
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: 'A tenant''s kubeconfig from a {{ $labels.source }} was rejected as unsafe'
          response: 'The controller''s log names the cluster and the field. Find out who wrote it before you replace it.'
          runbook: docs/runbook.md#nvketenantkubeconfigrejected

      - alert: NVKEIdentityExpiring
        expr: |
          min by (identity) (last_over_time(nvke_controller_identity_not_after_timestamp_seconds[4m])) - time() < 14 * 86400
          or
          min by (tenant_cluster) (last_over_time(nvke_controller_agent_identity_not_after_timestamp_seconds[4m]))
            - time() < 14 * 86400
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'notafter''s own {{ or $labels.identity "agent" }} identity{{ with $labels.tenant_cluster }} in {{ . }}{{ end }} has {{ $value | humanizeDuration }} left'
          response: 'Issue a new one with `notafter pki issue`. It is picked up with no restart.'
          runbook: docs/runbook.md#nvkeidentityexpiring

      - alert: NVKEClustersNotExported
        expr: |
          max(last_over_time(nvke_controller_tenant_clusters[4m]))
            - (count(count by (tenant_cluster) (last_over_time(nvke_controller_renewal_state[4m]))) or vector(0))
            > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} clusters are in the database but are not being scraped'
          response: 'Check that Prometheus scrapes every replica, and not the Service.'
          runbook: docs/runbook.md#nvkeclustersnotexported

      - alert: NVKEControllerDown
        expr: |
          absent(nvke_controller_credential_metrics_collection_success)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'No notafter controller is being scraped, so no certificate is being watched'
          response: 'Check the controller''s pods, its database, and Prometheus''s targets.'
          runbook: docs/runbook.md#nvkecontrollerdown

      - alert: NVKEDiscoveryNodesLeftOut
        expr: |
          max by (tenant_cluster, reason) (last_over_time(nvke_controller_discovery_nodes_left_out[4m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} nodes of {{ $labels.tenant_cluster }} are not watched: {{ $labels.reason }}'
          response: 'If they are real, change the limit that `notafter status {{ $labels.tenant_cluster }}` names.'
          runbook: docs/runbook.md#nvkediscoverynodesleftout

      - alert: NVKEDiscoveryFailed
        expr: |
          max by (tenant_cluster) (last_over_time(nvke_controller_discovery_failed[4m])) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The Nodes of {{ $labels.tenant_cluster }} cannot be listed, so new ones are not watched'
          response: '`notafter status {{ $labels.tenant_cluster }}` gives the cause.'
          runbook: docs/runbook.md#nvkediscoveryfailed

      - alert: NVKEManagementWatchFailing
        expr: |
          sum by (name) (increase(nvke_controller_watch_errors_total{name=~"cluster_discovery|audit_logs"}[4m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.name }} cannot see the management cluster'
          response: 'The controller''s log gives the cause, in a line that says a watch failed.'
          runbook: docs/runbook.md#nvkemanagementwatchfailing

      - alert: NVKEAuditLogSnapshotFailed
        expr: |
          max(max_over_time(nvke_controller_audit_log_snapshots_failed[4m])) > 0
          or
          sum(increase(nvke_controller_audit_log_snapshot_errors_total[4m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A snapshot of a hosted API server''s audit logs failed'
          response: 'Run `kubectl get alpc` and `kubectl get events -A --field-selector reason=AuditLogSnapshotFailed`.'
          runbook: docs/runbook.md#nvkeauditlogsnapshotfailed

      - alert: NVKEAuditLogPodWithoutClaim
        expr: |
          max(max_over_time(nvke_controller_audit_log_pods_without_claim[4m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} hosted API server pods would lose their audit logs with the pod'
          response: 'The runbook has a command that lists them. Correct what `kubectl get alpc` names, and replace them.'
          runbook: docs/runbook.md#nvkeauditlogpodwithoutclaim

      - alert: NVKEChangePending
        expr: |
          max by (kind) (max_over_time(nvke_controller_change_oldest_pending_age_seconds[4m])) > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A change to a {{ $labels.kind }} has waited {{ $value | humanizeDuration }} for its controller'
          response: 'Check that kind''s controller.'
          runbook: docs/runbook.md#nvkechangepending

      - alert: NVKEChangeWatchDown
        expr: |
          max by (kind) (last_over_time(nvke_controller_change_watch_up[4m])) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Changes to {{ $labels.kind }} are not being measured'
          response: 'The leader''s log gives the cause, in a line that starts with latency.watch.'
          runbook: docs/runbook.md#nvkechangewatchdown
