# What `--csr approve` needs in a tenant cluster, besides tenant-rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: notafter-csr-approval}
rules:
  # Approves kubelets' serving certificates, and those of no other signer.
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving]
    verbs: [approve]
  # Shows which addresses belong to Services and to the API server.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: notafter-csr-approval}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: notafter-csr-approval}
subjects:
  - {kind: ServiceAccount, name: notafter, namespace: kube-system}
