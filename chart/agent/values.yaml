image:
  # `make image` builds it. Push it to your own registry.
  repository: notafter
  # The chart's appVersion unless set.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

tls:
  # notafter pki issue agent --dir pki --cluster NAME -o secret | kubectl apply -n NAMESPACE -f -
  existingSecret: notafter-agent-tls

# On each node's own address. The controller must be able to reach it.
port: 15005

hostProc:
  # Mount the node's /proc, to notice a component that was renewed and not restarted.
  enabled: false

# Mounted read-only, and made if absent. They are folders because a mounted symlink would freeze at
# the kubelet's next rotation. Leave out those of layouts that you don't run.
hostPaths:
  - /etc/kubernetes
  - /var/lib/kubelet
  # k3s and RKE2.
  - /var/lib/rancher
  # kubespray's etcd.
  - /etc/ssl/etcd

# Add DAC_READ_SEARCH where some of those files are not root's, as with kubespray's etcd.
addCapabilities: []

resources:
  requests:
    cpu: 5m
    memory: 16Mi
  limits:
    cpu: 200m
    memory: 64Mi

priorityClassName: system-node-critical
