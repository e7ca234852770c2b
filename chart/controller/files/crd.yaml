apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: auditlogpersistenceconfigs.auditlogpersistence.hypershift.openshift.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: auditlogpersistence.hypershift.openshift.io
  scope: Cluster
  names:
    kind: AuditLogPersistenceConfig
    listKind: AuditLogPersistenceConfigList
    plural: auditlogpersistenceconfigs
    singular: auditlogpersistenceconfig
    shortNames: [alpc]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Enabled, type: boolean, jsonPath: .spec.enabled}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Keeps hosted API servers' audit logs on volumes, and snapshots them after a crash.
          x-kubernetes-validations:
            - rule: self.metadata.name == 'cluster'
              message: the only name allowed is "cluster"
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              default: {}
              properties:
                enabled:
                  type: boolean
                  default: false
                  description: When false, nothing is created or changed, and existing volumes and snapshots stay.
                storage:
                  type: object
                  default: {}
                  properties:
                    storageClassName:
                      type: string
                      maxLength: 253
                      pattern: '^([a-z0-9]([-.a-z0-9]*[a-z0-9])?)?$'
                      description: The cluster's default class unless set.
                    size:
                      x-kubernetes-int-or-string: true
                      maxLength: 32
                      default: 5Gi
                      description: The size of each pod's claim.
                      x-kubernetes-validations:
                        - rule: "type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))"
                          message: must be a positive quantity, such as 5Gi
                auditLog:
                  type: object
                  default: {}
                  properties:
                    maxSize:
                      type: integer
                      format: int32
                      minimum: 1
                      maximum: 2147483647
                      default: 200
                      description: Megabytes at which the API server starts a new log file.
                    maxBackup:
                      type: integer
                      format: int32
                      minimum: 1
                      maximum: 2147483647
                      default: 10
                      description: How many old log files it keeps.
                snapshots:
                  type: object
                  default: {}
                  properties:
                    enabled:
                      type: boolean
                      default: true
                    minInterval:
                      type: string
                      maxLength: 64
                      pattern: '^([0-9]+(ns|us|µs|ms|s|m|h|d|w))+$'
                      default: 1h
                      description: The least time between two snapshots of one pod. A crash inside it is snapshotted when it ends.
                    perPodRetentionCount:
                      type: integer
                      format: int32
                      minimum: 1
                      maximum: 2147483647
                      default: 10
                    namespaceRetentionCount:
                      type: integer
                      format: int32
                      minimum: 1
                      maximum: 2147483647
                      default: 50
                    volumeSnapshotClassName:
                      type: string
                      maxLength: 253
                      pattern: '^([a-z0-9]([-.a-z0-9]*[a-z0-9])?)?$'
                      description: Unless set, the class whose driver provisions the claim's StorageClass.
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                observedTriggerTime:
                  type: string
                  description: The trigger time that was last measured, so that it counts once.
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", "Unknown"]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
