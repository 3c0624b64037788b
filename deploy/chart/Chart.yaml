apiVersion: v2
name: callup
description: People and AI coding agents working on the same issues.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
