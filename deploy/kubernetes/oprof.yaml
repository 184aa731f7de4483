# One oprofd on every node, and beside it a pusher that sends the node's
# profiles on. Build deploy/Dockerfile and put your image's name below; see
# docs/install.md.
apiVersion: v1
kind: Namespace
metadata:
  name: oprof
  labels:
    # Host PIDs, host paths and added capabilities are allowed at no lower level.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: oprof
  namespace: oprof
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: oprof
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oprof
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 300
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: oprofd
          image: oprof:0.1.0
          command: [oprofd]
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # The runtimes' default profiles refuse perf_event_open, and /proc/PID of other containers.
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              # Where kernel.perf_event_paranoid is above 2, as on Debian and
              # Ubuntu, add SYS_ADMIN and remove allowPrivilegeEscalation.
              add: [PERFMON, BPF, IPC_LOCK, SYSLOG, SYS_PTRACE, CHECKPOINT_RESTORE, DAC_READ_SEARCH]
          readinessProbe:
            exec:
              command: [oprof, status]
            periodSeconds: 60
            timeoutSeconds: 10
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: store, mountPath: /var/lib/oprof}
            # For the cgroups' names, and for the memory limit that sealing must stay within.
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        # Remove this container to keep the profiles on the nodes.
        - name: push
          image: oprof:0.1.0
          command: [oprof-report, push, --follow, --cursor, /var/lib/oprof-push/cursor]
          envFrom:
            - secretRef:
                name: oprof-push
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: host.name=$(NODE_NAME),k8s.node.name=$(NODE_NAME)
          securityContext:
            # The store's owner, with no capabilities.
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile:
              type: RuntimeDefault
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: store, mountPath: /var/lib/oprof, readOnly: true}
            - {name: cursor, mountPath: /var/lib/oprof-push}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The daemon refuses a store that others may write to, as they may to an emptyDir.
        - name: store
          hostPath: {path: /var/lib/oprof, type: DirectoryOrCreate}
        - name: cursor
          hostPath: {path: /var/lib/oprof-push, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: tmp
          emptyDir: {}
