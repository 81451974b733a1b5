apiVersion: v1
kind: Service
metadata:
  name: rejoinder
spec:
  ports:
    - name: http
      port: 80
      targetPort: http
