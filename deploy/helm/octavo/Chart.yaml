apiVersion: v2
name: octavo
description: A gRPC inference server for Transformers
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
