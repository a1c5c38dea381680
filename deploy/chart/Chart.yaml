apiVersion: v2
name: kcm
description: Runs chosen controllers of kcm beside a control plane that someone else manages
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
