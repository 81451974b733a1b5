apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - autoscaler.yaml
labels:
  - pairs:
      app.kubernetes.io/name: rejoinder
    includeSelectors: true
images:
  # Your image, built on deploy/Dockerfile.
  - name: rejoinder
    newName: registry.example.com/rejoinder
    newTag: 0.1.0
