# All that notafter needs in a tenant cluster. Leave out the second rule without node discovery.
apiVersion: v1
kind: ServiceAccount
metadata: {name: notafter, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: notafter}
rules:
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: notafter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: notafter}
subjects:
  - {kind: ServiceAccount, name: notafter, namespace: kube-system}
