apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rejoinder
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rejoinder
