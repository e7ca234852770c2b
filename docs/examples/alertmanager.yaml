# One notification for each cluster, and none for what a worse alert already says.
route:
  receiver: ticket
  group_by: [tenant_cluster]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    - matchers: [severity = critical]
      receiver: pager
      repeat_interval: 1h

inhibit_rules:
  - source_matchers: ['alertname =~ "NVKECertificateExpiryImminent|NVKECertificateUnconfirmedNearExpiry"']
    target_matchers: ['alertname =~ "NVKECertificateExpiring|NVKEKubeletCertificateExpiring"']
    equal: [tenant_cluster, node, credential]
  - source_matchers: [alertname = NVKECertificateUnconfirmedNearExpiry]
    target_matchers: [alertname = NVKECertificateInspectionUnavailable]
    equal: [tenant_cluster, node]
  - source_matchers: ['alertname =~ "NVKECertificateRenewalFailed|NVKECertificateRenewalStuck"']
    target_matchers: [alertname = NVKECertificateRenewalOverdue]
    equal: [tenant_cluster]
  # Without its database, a controller can store no new observation.
  - source_matchers: [alertname = NVKECredentialMetricsCollectionFailed]
    target_matchers: ['alertname =~ "NVKECertificateInspectionUnavailable|NVKEKubeletServingCSRObservationUnavailable"']

receivers:
  - name: ticket
    webhook_configs:
      - url: https://alerts.example.com/ticket
  - name: pager
    webhook_configs:
      - url: https://alerts.example.com/pager
