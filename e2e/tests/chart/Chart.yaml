apiVersion: v2
name: everything
description: One of each workload kind, with text and quantities that encoders disagree about
version: 1.0.0
