apiVersion: v2
name: notafter-controller
description: Keeps a fleet of Kubernetes clusters from being taken down by an expired certificate
type: application
version: 0.1.0
appVersion: 0.1.0
