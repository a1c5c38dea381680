# A stand-in that accepts anything.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: instancesets.workloads.kubeblocks.io
spec:
  group: workloads.kubeblocks.io
  scope: Namespaced
  names: {kind: InstanceSet, plural: instancesets, shortNames: [its]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
