apiVersion: v2
name: notafter-agent
description: Reads each node's certificate dates for a notafter controller
type: application
version: 0.1.0
appVersion: 0.1.0
