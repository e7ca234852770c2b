# All that notafter needs in a tenant cluster. Node discovery and a renewal's gate read the Nodes.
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
  # Lets agents enrol with their service account's token.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info, extension-apiserver-authentication]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: notafter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: notafter}
subjects:
  - {kind: ServiceAccount, name: notafter, namespace: kube-system}
---
# Lets a renewal's gate see the control plane's mirror pods. Leave these two out without renewal.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: notafter, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: notafter, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: notafter}
subjects:
  - {kind: ServiceAccount, name: notafter, namespace: kube-system}
