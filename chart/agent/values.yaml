image:
  # `make image` builds it. Push it to your own registry.
  repository: notafter
  # The chart's appVersion unless set.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

join:
  # HOST:PORT of the controller's fleet API, as the nodes reach it. With it, each node enrols and
  # renews by itself, and `tls` is unused. A name is looked up as the node itself would.
  address: ""
  # notafter token create NAME | kubectl -n NAMESPACE create secret generic notafter-join-token --from-file token=/dev/stdin
  # Only a node that has yet to enrol needs it.
  tokenSecret: notafter-join-token
  # With this, the pods enrol with their service account's token and need no Secret. The controller
  # must hold this cluster's kubeconfig, and the release must be in kube-system.
  # --set-file join.controllerCA=pki/ca.crt
  controllerCA: ""
  # With controllerCA: this cluster's name in the fleet. Without it, the cluster is found by its CA.
  cluster: ""
  # On each node: where its key stays. It is the only folder that the agent can write.
  stateDir: /var/lib/notafter/agent
  # How the controller reaches the agents. With `listen`, it dials each. With `dial-out`, each keeps
  # a connection to it. With `relay`, only the nodes that have relayLabel do, and carry the rest.
  reach: listen
  relayLabel: node-role.kubernetes.io/control-plane
  # http://HOST:PORT, if the way to the controller is through a proxy.
  httpsProxy: ""

# A hand-issued identity for all the nodes, if join.address is empty.
tls:
  # notafter pki issue agent --dir pki --cluster NAME -o secret | kubectl apply -n NAMESPACE -f -
  existingSecret: notafter-agent-tls

# On each node's own address. The controller, or a relay, must be able to reach it.
port: 15005

hostProc:
  # Mount the node's /proc, to notice a component that was renewed and not restarted. Without
  # it, `node show` says that this can't be seen.
  enabled: false

# Mounted read-only, and made if absent. They are folders because a mounted symlink would freeze at
# the kubelet's next rotation. Leave out those of layouts that you don't run, and add any folder
# that a node's configuration moves its files to.
hostPaths:
  - /etc/kubernetes
  - /var/lib/kubelet
  # The flags of the kubelet and of other services.
  - /etc/systemd
  - /etc/default
  - /etc/sysconfig
  # k3s and RKE2.
  - /var/lib/rancher
  - /etc/rancher
  - /var/lib/k0s
  - /var/snap/microk8s
  # kubespray's etcd.
  - /etc/ssl/etcd

# More PEM files or kubeconfigs to inspect, as the credential `extra`. A path may hold * and ?, and
# must be under one of hostPaths.
extraFiles: []

# Also report each certificate's subject, issuer, names, serial and key type, for `notafter certs`.
reportMetadata: false

# Add DAC_READ_SEARCH where some of those files are not root's, as with kubespray's etcd and k0s.
addCapabilities: []

# Where SELinux enforces, an ordinary container may not read the node's files. Name a narrower type
# if your policy has one, or set this to null.
seLinuxOptions:
  type: spc_t

resources:
  requests:
    cpu: 5m
    memory: 16Mi
  limits:
    cpu: 200m
    memory: 64Mi

priorityClassName: system-node-critical
