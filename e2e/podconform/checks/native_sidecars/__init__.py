"""Native sidecars. One that loses `restartPolicy` is an init container that never ends."""
