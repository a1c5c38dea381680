# For the patches folder of kubeadm. Name the image as your control-plane nodes know it.
spec:
  containers:
    - name: kube-controller-manager
      image: localhost/kcm:0.1.0
