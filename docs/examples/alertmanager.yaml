# One notification for each cluster, and none for what a worse or a wider alert already says.
route:
  receiver: ticket
  group_by: [job, namespace, tenant_cluster]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    # To a service that pages when this has not arrived for five minutes.
    - matchers: [alertname = NVKEWatchdog]
      receiver: dead-mans-switch
      group_wait: 0s
      group_interval: 1m
      repeat_interval: 1m
    # A team hears of the clusters that are labelled team=storage, and no one else does.
    - matchers: [label_team = storage]
      receiver: storage
    - matchers: [severity = critical]
      receiver: pager
      repeat_interval: 1h

inhibit_rules:
  - source_matchers: ['alertname =~ "NVKECertificateExpiryImminent|NVKECertificateUnconfirmedNearExpiry"']
    target_matchers: ['alertname =~ "NVKECertificateExpiring|NVKEKubeletCertificateExpiring"']
    equal: [job, namespace, tenant_cluster, node, credential]
  - source_matchers: [alertname = NVKECertificateUnconfirmedNearExpiry]
    target_matchers: [alertname = NVKECertificateInspectionUnavailable]
    equal: [job, namespace, tenant_cluster, node]
  - source_matchers: ['alertname =~ "NVKECertificateRenewalFailed|NVKECertificateRenewalStuck"']
    target_matchers: [alertname = NVKECertificateRenewalOverdue]
    equal: [job, namespace, tenant_cluster]
  # One CA, and not each node that holds it.
  - source_matchers: [alertname = NVKECertificateAuthorityExpiring]
    target_matchers: [alertname = NVKECertificateExpiring]
    equal: [job, namespace, tenant_cluster, credential]
  - source_matchers: [alertname = NVKECertificateAuthorityExpiryImminent]
    target_matchers: ['alertname =~ "NVKECertificateExpiryImminent|NVKECertificateAuthorityExpiring"']
    equal: [job, namespace, tenant_cluster, credential]
  # One cluster, and not each of its nodes.
  - source_matchers: [alertname = NVKEClusterSilent]
    target_matchers: ['alertname =~ "NVKECertificateInspectionUnavailable|NVKESummaryFull"']
    equal: [job, namespace, tenant_cluster]
  # With every replica cut off from the database, no new observation can be stored.
  - source_matchers: [alertname = NVKECredentialMetricsCollectionFailed, replicas != some]
    target_matchers:
      - 'alertname =~ "NVKEClusterSilent|NVKECertificateInspectionUnavailable|NVKEKubeletServingCSRObservationUnavailable"'
    equal: [job, namespace]

receivers:
  - name: ticket
    webhook_configs:
      - url: https://alerts.example.com/ticket
  - name: pager
    webhook_configs:
      - url: https://alerts.example.com/pager
  - name: storage
    webhook_configs:
      - url: https://alerts.example.com/storage
  - name: dead-mans-switch
    webhook_configs:
      - url: https://alerts.example.com/heartbeat
        send_resolved: false
