image:
  # `make image` builds it. Push it to your own registry.
  repository: notafter
  # The chart's appVersion unless set.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Replicas share the clusters through the database.
replicaCount: 2

controllerConfig:
  # The ConfigMap that holds the settings, under the key config.yaml.
  name: nvke-controller-config

credentialMonitoring:
  enabled: true
  # From 5m to 12h.
  inspectionInterval: 1h
  # An older observation counts as unknown. From two inspection intervals to 24h.
  observationMaxAge: 3h
  # From 9 to 120. With renewal on, at least thresholdDays plus two of its intervals.
  warningDays: 45
  alerts:
    # The clusters' labels that the alerts carry as label_NAME. All of them are in cluster_labels.
    clusterLabels: [team, env]
    # The PrometheusRule nvke-credential-lifecycle. It needs the Prometheus Operator's CRDs. One
    # copy serves every installation that a Prometheus scrapes.
    enabled: false
    # To match your Prometheus's ruleSelector.
    labels: {}
    # Where you publish docs/runbook.md. Each alert's runbook_url is this and the alert's anchor.
    runbookUrl: https://example.com/notafter/runbook.md

# With no Prometheus, the controller can send its alerts itself.
alertmanager:
  # Up to 8, such as http://alertmanager.monitoring:9093. List each member of a cluster. A URL with
  # a password belongs in a Secret, given through `env` as NOTAFTER_ALERTMANAGER_URLS.
  urls: []
  # NAME=VALUE on each of those alerts. Empty means the job and namespace that a scrape would add.
  labels: []

scheduledMaintenance:
  certRenewal:
    # Each cluster must also opt in, with `notafter cluster set NAME --renewal automatic`.
    enabled: false
    # From 1h to 24h.
    interval: 12h
    # From 7 to 90.
    thresholdDays: 30
    # Scheduled cycles at one time, in the whole fleet.
    maxConcurrent: 1

enrolment:
  # How long an enrolled node's identity lasts. It renews at about half of that. From 20s to 8760h.
  identityLifetime: 720h

tenants:
  # A folder of <cluster>.conf files. Mount it with extraVolumes and extraVolumeMounts.
  kubeconfigDir: ""
  # Fetch admin.conf from a control-plane agent for a cluster whose Secret is absent.
  publishKubeconfigs: false
  discovery:
    # Register each Cluster API cluster by its kubeconfig Secret.
    clusters: false
    # Where to look for those. Empty means everywhere, which needs every Secret in the cluster.
    namespaces: []
    # The labels to copy from each one's Cluster object, such as [team, env].
    labels: []
    # Register each tenant's Nodes.
    nodes: false
    agentPort: 15005
    maxNodes: 20000
    # CIDRs that a Node's address must be in. Empty allows all but loopback, link-local and multicast.
    allowedNetworks: []

rbac:
  # Where `cluster add --kubeconfig-secret` may point, besides the release's own namespace.
  secretNamespaces: []

latency:
  # Up to 32 of {apiVersion: apps/v1, kind: Deployment}. Add `resource` if the plural is irregular.
  watch: []

auditLogPersistence:
  # The CRD, RBAC, webhooks and snapshot controller for hosted API servers' audit logs.
  enabled: false
  # A CRD that is there already and is someone else's is left alone. `helm template` can't see it,
  # so set this to false there.
  installCRD: true
  # Pods that serve only the webhooks, and need no database. The controller's stand by for them.
  webhooks:
    # With 0, the controller's pods serve alone, and their restart can roll the API servers.
    replicaCount: 2
    resources:
      requests:
        cpu: 10m
        memory: 32Mi
      limits:
        memory: 256Mi

web:
  # The read-only fleet page, on the metrics port.
  enabled: true

log:
  # text or json.
  format: text

database:
  # A Secret whose key `uri` is a PostgreSQL URL. Without one, a single PostgreSQL is bundled, with
  # no backup and no standby: it is for trying notafter out.
  existingSecret: ""
  # A Secret whose key `ca.crt` is the CA of that server. The controller then insists on TLS, and
  # checks the server's certificate and name, unless the URL has an sslmode of its own.
  caSecret: ""
  bundled:
    image: postgres:18
    size: 10Gi
    # The cluster's default unless set.
    storageClassName: ""

tls:
  # notafter pki issue controller --dir pki -o secret | kubectl apply -n NAMESPACE -f -
  existingSecret: notafter-controller-tls
  certManager:
    # Have cert-manager keep that Secret, and the webhooks' certificate.
    enabled: false
    # A CA issuer that holds notafter's own CA and signs nothing else.
    issuerRef:
      kind: Issuer
      name: notafter-ca

serviceMonitor:
  enabled: false
  # To match your Prometheus's serviceMonitorSelector.
  labels: {}
  # The alerts bridge a restart only if this is a minute or less, and most can't fire past four.
  interval: 60s
  scrapeTimeout: 50s
  # full, or summary: each cluster's roll-ups, and the series of only the nodes that are in trouble.
  detail: full
  # Prometheus's metric_relabel_configs, in the operator's spelling.
  metricRelabelings: []

grafanaDashboard:
  # A ConfigMap for Grafana's dashboard sidecar.
  enabled: false
  labels:
    grafana_dashboard: "1"

global:
  monitoring:
    # false removes the ServiceMonitor, the PrometheusRule and the dashboard.
    enabled: true

metrics:
  networkPolicy:
    # Admit metrics traffic only from the namespaces monitoring and dgxc-alloy, and these.
    enabled: true
    additionalNamespaces: []

# A list of {name, value} or {name, valueFrom}, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: []

# Enough for 50,000 nodes in large clusters, or 24,000 clusters of one node. docs/performance.md
# has a sizing guide.
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

# On OpenShift, which assigns the three ids itself, set them to null. The bundled PostgreSQL then
# has no fixed ids either.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
extraVolumes: []
extraVolumeMounts: []
