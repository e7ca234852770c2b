# A token for the ServiceAccount of tenant-rbac.yaml. It lasts until this Secret is deleted.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: notafter
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: notafter}
