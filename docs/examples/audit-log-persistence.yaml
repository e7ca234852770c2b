apiVersion: auditlogpersistence.hypershift.openshift.io/v1alpha1
kind: AuditLogPersistenceConfig
metadata:
  name: cluster
spec:
  enabled: true
  storage:
    storageClassName: fast
    size: 5Gi
  auditLog:
    maxSize: 200
    maxBackup: 10
  snapshots:
    enabled: true
    minInterval: 1h
    perPodRetentionCount: 10
    namespaceRetentionCount: 50
    volumeSnapshotClassName: fast-snapshots
