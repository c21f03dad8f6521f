# An example to adapt. Build the image from packaging/Containerfile and put its name below.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: memlens
  labels:
    app.kubernetes.io/name: memlens
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: memlens
  template:
    metadata:
      labels:
        app.kubernetes.io/name: memlens
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9477"
    spec:
      # The node's own name, and the process ids that its operators see.
      hostNetwork: true
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: memlens
          image: memlens:0.1.0
          args:
            - --listen=[$(NODE_IP)]:9477
            - --output-dir=/var/lib/memlens
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          ports:
            - name: metrics
              containerPort: 9477
          # Not /healthz: restarting does not give a node a memory PMU.
          livenessProbe:
            tcpSocket:
              port: metrics
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
            limits:
              memory: 512Mi
          securityContext:
            # Kubernetes gives added capabilities to root only.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN where kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu.
              # IPC_LOCK is for perf buffers, since a pod cannot raise its limit on locked memory.
              add: [BPF, PERFMON, IPC_LOCK]
          volumeMounts:
            - { name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true }
            - { name: pod-names, mountPath: /var/log/pods, readOnly: true }
            - { name: summaries, mountPath: /var/lib/memlens }
            - { name: pause, mountPath: /run/memlens }
      volumes:
        - name: cgroups
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        - name: pod-names
          hostPath: { path: /var/log/pods, type: Directory }
        - name: summaries
          hostPath: { path: /var/lib/memlens, type: DirectoryOrCreate }
        - name: pause
          hostPath: { path: /run/memlens, type: DirectoryOrCreate }
